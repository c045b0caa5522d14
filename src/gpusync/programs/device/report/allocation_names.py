"""Name memory after the pointer that received it, where the line of the call shows which did.

The host's code gives no columns, so several calls on one line are told apart only by the order in which they
were made.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Hashable, Sequence

from gpusync.loading.cpp.masking import mask

_ALLOCATED = re.compile(r"\b(?:cu|hip)\w*(?:Malloc|Alloc)\w*\s*\((?:[^&,]*&\s*\(?([\w.>\[\]-]+))?")
_CHOICE = re.compile(r"\?|\b(else|case|goto)\b")


def pointer_name(line: str, call: Hashable, made: Sequence[Hashable]) -> str:
    """The name of the pointer that `call` allocates on this line, or an empty text if that is not certain.

    `made` lists, in order, the call that made each of the line's allocations.
    """
    code, calls = mask(line, -1).code, list(dict.fromkeys(made))
    written = list(_ALLOCATED.finditer(code))
    if len(written) == 1 and (len(calls) == 1 or _outermost(code).count(";") <= 1):
        return written[0][1] or ""
    if len(written) != len(calls) or _CHOICE.search(code):
        return ""
    took_turns = list(made) == calls * (len(made) // len(calls))
    pairs = itertools.pairwise(each.start() for each in written)
    if took_turns and all(_are_sequenced(code, *pair) for pair in pairs):
        return written[calls.index(call)][1] or ""
    return ""


def _are_sequenced(code: str, first: int, second: int) -> bool:
    """Whether C++ makes the calls at these offsets in that order, as it need not for two arguments."""
    between = code[first:second]
    depth = code.count("(", 0, first) - code.count(")", 0, first) + min(_depths(between))
    return bool(re.search(r";|&&|\|\|" + "|," * (depth <= 0), _outermost(between)))


def _depths(code: str) -> list[int]:
    return list(itertools.accumulate((each == "(") - (each == ")") for each in code))


def _outermost(code: str) -> str:
    """What is left without the contents of parentheses."""
    least = min(depths := _depths(code))
    return "".join(each for each, depth in zip(code, depths, strict=True) if depth == least)
