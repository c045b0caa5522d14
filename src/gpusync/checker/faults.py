"""Where a raw fault is in the user's source, which decides when two faults are the same."""

from __future__ import annotations

from collections.abc import Hashable

from gpusync.checker.run.results import BadAccess, Failure, Fault, Hang, Race, Step
from gpusync.checker.source import written_at


def steps_of(fault: Fault) -> list[Step]:
    """The threads at fault, each at its site."""
    if isinstance(fault, Race):
        return [fault.second, fault.first]
    if isinstance(fault, Hang):
        return [waiting.at for waiting in fault.waiting]
    if isinstance(fault, BadAccess | Failure) or fault.other is None:
        return [fault.at]
    return [fault.at, fault.other]


def identity(fault: Fault) -> Hashable:
    """Equal for one fault in other threads, schedules or calls, and in an edited program."""
    return fault.kind, frozenset(written_at(step.site.span) for step in steps_of(fault))
