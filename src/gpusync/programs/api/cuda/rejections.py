"""Remember each launch that the runtime rejected, until the program reads its error."""

from __future__ import annotations

from gpusync.ir.source import Span
from gpusync.loading.cpp.expressions import callee_name
from gpusync.loading.cpp.source import ancestors, read

_KEEP_NO_VALUE = ("cast_expression", "parenthesized_expression")
"""A call's result is still discarded if only these nodes lie between the call and its statement."""


class Rejections:
    def __init__(self) -> None:
        self._unread: dict[tuple[int, int], str] = {}
        """For each thread and error code, a description of the first such failure."""

    def add(self, thread: int, code: int, failure: str) -> None:
        self._unread.setdefault((thread, code), failure)

    def read(self, thread: int, code: int) -> None:
        """Note that a thread has read its last error. Earlier errors with other codes stay unread."""
        self._unread.pop((thread, code), None)

    def unread(self) -> list[str]:
        return [f"{failure}, and the program never read that error" for failure in self._unread.values()]


def drops_result(at: Span | None) -> bool:
    """Whether the source shows that nothing takes the result of the launching call on a line."""
    if not at or not (source := read(at.file, None)):
        return False
    source = source.showing(at.line)
    calls = [node for node in source.nodes_on(at.line) if node.type == "call_expression"]
    names = ((call, callee_name(source, call)) for call in calls)
    launches = [call for call, name in names if name.startswith(("cu", "hip")) and "Launch" in name]
    users = (next(each for each in ancestors(call) if each.type not in _KEEP_NO_VALUE) for call in launches)
    return bool(launches) and all(user.type == "expression_statement" for user in users)
