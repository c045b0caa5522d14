"""Classify raw faults, and say when two of them are the same fault in the user's code."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace

from gpusync.checker.engine.state.codes import Reason
from gpusync.checker.run import Subject
from gpusync.checker.run.results import (
    BadAccess,
    Failure,
    Fault,
    Hang,
    Inconclusive,
    MbarrierFault,
    Race,
    Step,
    Unawaited,
    UnsetUse,
    Waiting,
)
from gpusync.checker.run.sites import Site, invalidates, is_mbarrier
from gpusync.checker.run.world.memory import Place
from gpusync.checker.run.world.tasks import KernelTask
from gpusync.checker.source import Location, written_at
from gpusync.ir.attributes import AccessKind
from gpusync.ir.ops import Op
from gpusync.ir.program import Program

MBARRIER_BYTES = 8
MOST_MBARRIERS = 64


def steps_of(fault: Fault) -> list[Step]:
    """The threads at fault, each at its site."""
    if isinstance(fault, Race):
        return [fault.second, fault.first]
    if isinstance(fault, Hang):
        return [waiting.at for waiting in fault.waiting]
    if isinstance(fault, BadAccess | Failure | UnsetUse) or fault.other is None:
        return [fault.at]
    return [fault.at, fault.other]


def identity(fault: Fault) -> Hashable:
    """Equal for one fault in other threads, schedules or calls, and in an edited program."""
    return fault.kind, frozenset(written_at(step.site.span) for step in steps_of(fault))


def is_asynchronous(fault: Fault) -> bool:
    """Whether the fault is with an asynchronous operation, an mbarrier, or the lifetime of a peer block."""
    if isinstance(fault, Race):
        return not fault.is_between_tasks and any(step.site.instruction.agent for step in steps_of(fault))
    if isinstance(fault, Hang):
        return any(map(waits_on_mbarrier, fault.waiting))
    return isinstance(fault, Unawaited | MbarrierFault) or is_outside_lifetime(fault)


def is_overlap(race: Race) -> bool:
    """Whether several threads store to one element by the same instruction."""
    first, second = race.first, race.second
    are_stores = first.site.instruction.op is second.site.instruction.op is Op.STORE
    return are_stores and first.site.span == second.site.span and first.thread != second.thread


def initialises(fault: Fault) -> bool:
    """Whether the fault is a race between the making of an mbarrier and its use."""
    steps = [step.site.instruction for step in steps_of(fault)] if isinstance(fault, Race) else []
    return all(map(is_mbarrier, steps)) and any(
        each.op is Op.STORE and not invalidates(each) for each in steps
    )


def describe_stop(stop: Inconclusive | Fault) -> str:
    """Say which limit or fault ended a run before its kernel did, and where."""
    if isinstance(stop, Inconclusive):
        why, site = stop.message, stop.site
    else:
        why, site = f"a fault of the kind `{stop.kind}` stops it", steps_of(stop)[0].site
    return f"{why} (at {Location.of(site.span)})" if site else why


def is_outside_lifetime(fault: Fault) -> bool:
    return isinstance(fault, BadAccess) and fault.reason in (Reason.BLOCK_EXITED, Reason.BLOCK_NOT_STARTED)


def waits_on_mbarrier(waiting: Waiting) -> bool:
    return bool(waiting.place) and is_mbarrier(waiting.at.site.instruction)


def early_steps(subject: Subject, race: Race) -> list[Step]:
    """The access of a race, if any, that a dependent launch made while the other's kernel could still run."""

    def overlaps(task: int | None, earlier: int) -> bool:
        while task is not None and task > earlier:
            dependent = subject.tasks[task]
            task = dependent.primary if isinstance(dependent, KernelTask) else None
        return task == earlier

    earlier, later = sorted(steps_of(race), key=lambda step: step.thread.task)
    return [later] if race.is_between_tasks and overlaps(later.thread.task, earlier.thread.task) else []


def reads_through_cache(race: Race) -> bool:
    """Whether one access loads through the read-only cache, which no fence keeps up to date."""
    return not race.is_between_tasks and any(
        step.site.instruction.attribute is AccessKind.NONCOHERENT for step in steps_of(race)
    )


def in_elements(place: Place, site: Site, program: Program) -> Place:
    """PTX declares a C++ array as bytes, so its elements are counted in the size of the access."""
    variables = (variable for variable in program.variables(place.space) if variable.name == place.name)
    if not place.index or not any(each.element_size == 1 and not each.shape for each in variables):
        return place
    return replace(place, index=(place.offset // site.size,), shape=(place.shape[0] // site.size,))


def in_mbarriers(place: Place) -> Place:
    """Index a small array of bytes as an array of mbarriers. In a large array, keep the offset in bytes."""
    if place.index != (place.offset,) or place.shape[0] > MOST_MBARRIERS * MBARRIER_BYTES:
        return place
    return replace(place, index=(place.offset // MBARRIER_BYTES,), shape=(place.shape[0] // MBARRIER_BYTES,))
