"""Join the PTX of several sources of relocatable device code into one module."""

from __future__ import annotations

import re
from collections.abc import Sequence

from gpusync.frontends.ptx import scanner

FILE = "<the program's PTX>"
_NAME = re.compile(rf"(?<![\w.$%]){scanner.NAME}")
_FILE_NUMBER = re.compile(r"(\.file\s+|\.loc\s+|inlined_at\s+)(\d+)")
_SHARED_WITH_OTHERS = re.compile(r"\.(weak|extern)\b")


def linked(texts: Sequence[str]) -> str:
    """Each text keeps its own copy of a function, or a private variable, whose name an earlier one has."""
    if len(texts) == 1:
        return texts[0]
    parts, taken, files = [], set[str](), 0
    for number, text in enumerate(texts):
        index = scanner.index(text, FILE)
        own = {name for name, (line, _) in index.variables.items() if not _SHARED_WITH_OTHERS.search(line)}
        own |= index.functions.keys()
        parts.append(_moved(text, {name: f"{name}${number}" for name in own & taken}, files))
        taken |= own
        files += max(index.files, default=0)
    return "\n".join(parts)


def _moved(text: str, renamed: dict[str, str], earlier_files: int) -> str:
    text = _NAME.sub(lambda name: renamed.get(name[0], name[0]), text)
    return _FILE_NUMBER.sub(lambda at: f"{at[1]}{int(at[2]) + earlier_files}", text)
