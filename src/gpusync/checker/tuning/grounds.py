"""Say what evidence the runs lack for one step down in order or scope, given that they all pass with it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from gpusync.checker.fixes.edits import Strength
from gpusync.checker.fixes.spelling.language import word
from gpusync.checker.run.sites import Site
from gpusync.checker.source import Location
from gpusync.checker.tuning.meetings import Meetings, Way
from gpusync.ir.source import Span
from gpusync.ir.types import Order, Scope

Witness = tuple[Meetings, Site]
"""One call of an atomic or a fence, as one launch ran it."""


def lacks_for_scope(call: Sequence[Witness], scope: Scope) -> str:
    """Say why a narrower scope is not shown to be safe, or give an empty string if it is.

    Distant threads that did not meet on these inputs may meet on others, unless the code rules that out. A
    fence's narrower scope also counts as shown if distant threads did meet, and needed no order from it.
    """
    prefix, is_atomic = f"not shown for {word(scope)} scope", call[0][1].is_strong
    if is_atomic and _reach(call) <= scope:
        return ""
    if all(len(meetings.groups(site.span, scope)) < 2 for meetings, site in call):
        return f"{prefix}: it ran in only one {word(scope)}"
    if is_atomic:
        return f"{prefix}: other inputs or more blocks may bring different {word(scope)}s to one address"
    for atomic in _atomics_beside(call):
        if min(_reach(atomic), _scope(atomic)) > scope and not _met(atomic, Way.CONFLICT, scope):
            return f"{prefix}: no two {word(scope)}s met through {_named(atomic)}"
    return ""


def lacks_for_order(call: Sequence[Witness], new: Strength) -> str:
    """Say why a weaker order is not shown to be safe.

    It is tested only where a thread reads another's write.
    """
    prefix, site = "not shown for a weaker order", call[0][1]
    if site.is_strong:
        level = _level(min(new.scope, _reach(call)))
        ways = [Way.CONFLICT, Way.MESSAGE] if new.order is Order.RELAXED else [Way.CONFLICT]
        missing = (way for way in ways if not _met(call, way, level))
        return next((f"{prefix}: {way.value.format(word(level))}" for way in missing), "")
    atomics = _atomics_beside(call)
    for atomic in atomics:
        level = _level(min(new.scope, _reach(atomic), _scope(atomic)))
        if not _met(atomic, Way.CONFLICT, level):
            return f"{prefix}: no two {word(level)}s met through {_named(atomic)}"
    return "" if atomics else f"{prefix}: no block that ran it ran any atomic"


def _level(scope: Scope) -> Scope:
    """The groups between which threads must have met. Within a block, barriers may be what ordered them."""
    return Scope.BLOCK if scope > Scope.BLOCK else Scope.THREAD


def _met(atomic: Sequence[Witness], way: Way, level: Scope) -> bool:
    return any(meetings.met(site.span, way, level) for meetings, site in atomic)


def _reach(atomic: Sequence[Witness]) -> Scope:
    return max(meetings.reach(site) for meetings, site in atomic)


def _scope(atomic: Sequence[Witness]) -> Scope:
    return max(site.scope for _, site in atomic)


def _named(atomic: Sequence[Witness]) -> str:
    return f"the atomic at {Location.of(atomic[0][1].span)}"


def _atomics_beside(fence: Sequence[Witness]) -> list[list[Witness]]:
    by_call: dict[Span, list[Witness]] = defaultdict(list)
    for meetings, site in fence:
        for atomic in meetings.atomics_beside(site.span):
            by_call[atomic.span].append((meetings, atomic))
    return list(by_call.values())
