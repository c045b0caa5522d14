"""Judge a run's suspect loads by what becomes of their values.

A load is suspect if it races, strays just outside its array, or reads bytes that nobody wrote. Compilers add
such loads to correct code and drop the values. So the run is made again with taints, and only a load whose
value is used is a fault. The same holds for a library's stores that race with each other in shared memory.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace

from gpusync.checker.engine.state.codes import Limit, Outcome, Reason, SiteKind
from gpusync.checker.run.instrumenting.selections import selections
from gpusync.checker.run.passes.decoding import decode_fault, decode_run, fault_records
from gpusync.checker.run.passes.driver import Execution
from gpusync.checker.run.passes.options import Options
from gpusync.checker.run.results import BadAccess, Fault, Inconclusive, Race, Run, Step, UnsetUse
from gpusync.checker.run.sites import Site, may_discard
from gpusync.checker.run.subject import Subject
from gpusync.checker.run.world.layout import Layout
from gpusync.ir.ops import Effect, Op
from gpusync.ir.program import Block, Instruction, Program, Value
from gpusync.ir.types import Pointer, Space

MOST_TAINTS = 1 << 25
FEW_TAINTS = 1 << 20
SAMPLE_SHARE = 64
"""A sample of loads may make so many taints for each load."""
LONG_RUN = 1 << 14
"""A run of fewer steps is followed to its end, with no trial on its start."""

Pass = Callable[[Options], Execution]
_LOSSY = (Op.SELECT, Op.AND, Op.OR, Op.SHL, Op.SHR, Op.CONVERT)
"""The operations whose results may lack the taint of an operand."""


def judge_values(
    subject: Subject, execute: Pass, options: Options, fast: Run, settled: Collection[int] | None
) -> tuple[Run, Options]:
    """Give the run without the faults of unused loads, and the options that reproduce that run.

    Unset bytes that were read at the `settled` sites are not followed. None stands for all sites.
    """
    if not fast.faults and not fast.unset_sites:
        return fast, options
    result, options, tracked = _without_unused_strays(subject.layout, execute, options, fast)
    result, options, is_whole = _without_unused_races(subject, execute, options, result)
    racing = {step.site.index for step in _racing_loads(result)}  # A read that also races is only a race.
    uses: list[UnsetUse] = []
    if settled is not None and result.unset_sites.difference(settled, racing):
        unset_only = replace(options, counted=frozenset(), most_steps=result.steps)
        tracked = tracked or execute(_tracking(unset_only, MOST_TAINTS))
        found = (use for use in _unset_uses(tracked) if use.at.site.index not in racing)
        uses = [use for use in found if not _is_librarys_own(use)]
        if _is_whole(tracked):
            has_dropped = tracked.world.tracking[0].has_dropped_unset
            defined = tuple(map(tracked.defined, tracked.output_indices))
            result = replace(result, defined=defined, has_dropped_unset=has_dropped)
        is_whole &= _is_whole(tracked)
    if uses or racing & result.unset_sites:
        result = _with_races_first(result, uses)
    if result.ok and not is_whole:
        message = "there are too many loads that race or find unset memory to follow all their values"
        result = replace(result, inconclusive=Inconclusive(Limit.MEMORY, None, message))
    if result is not fast:
        left = set(map(_lines_of, result.faults))
        result = replace(result, unused=tuple(each for each in fast.faults if _lines_of(each) not in left))
    return result, options


def _tracking(options: Options, most_taints: int) -> Options:
    """Give the options of a pass that follows values. It prints, to learn which bytes each `printf` uses."""
    return replace(options, most_taints=most_taints, log_room=0, prints=True)


def _is_whole(tracked: Execution) -> bool:
    return bool(tracked.world.outcome != Outcome.OUT_OF_MEMORY)


def _without_unused_strays(
    layout: Layout, execute: Pass, options: Options, fast: Run
) -> tuple[Run, Options, Execution | None]:
    """Drop the faults of the loads outside their arrays whose values are not used.

    Give the run, the options that reproduce it, and the pass that followed the values if that can be reused.
    """
    if strays := {site.index for site in _doubtful(layout, _stray_loads(fast))}:
        # A thread that was stopped at one load may go on to stray at others.
        loads = {site.index for site in layout.sites if site.kind is SiteKind.LOAD and not site.is_scripted}
        tracked = execute(_tracking(replace(options, straying=frozenset(loads)), MOST_TAINTS))
        records = list(fault_records(tracked))
        used = {record.site for record in records if record.reason == Reason.OUT_OF_RANGE}
        if strays - used and _is_whole(tracked):
            options = replace(options, straying=frozenset(loads - used))
            has_use = used or any(record.reason == Reason.UNSET for record in records)
            if has_use or options.log_room or tracked.world.outcome != Outcome.FINISHED:
                return decode_run(execute(options)), options, None
            run = decode_run(tracked)
            return run if options.prints else replace(run, printed=""), options, tracked
    return fast, options, None


def _without_unused_races(
    subject: Subject, execute: Pass, options: Options, run: Run
) -> tuple[Run, Options, bool]:
    """Drop the races of unused loads. Give the run, its options, and whether every value could be followed.

    The shadow keeps only a thread's last read of a word. Leaving that read out may uncover an earlier one
    that races, so this repeats until no new site appears.
    """
    while racing := _doubtful_sites(subject, run) - options.counted:
        counting = replace(options, counted=options.counted | racing)
        if run.steps >= LONG_RUN:
            start = execute(_tracking(replace(counting, most_steps=run.steps), FEW_TAINTS))
            if _are_all_used(start):
                return _with_all_used(run, start), options, True
            if _are_soon_confirmed(execute, counting, run, start):
                break
            del start
        following = _tracking(replace(counting, most_steps=run.steps), MOST_TAINTS)
        tracked = execute(following)
        if _are_all_used(tracked):
            return _with_all_used(run, tracked), options, True
        options = replace(counting, used_loads=tracked.used_loads)
        run = decode_run(execute(options))
        if not _is_whole(tracked):
            if racing.isdisjoint(step.site.index for step in _racing_loads(run)):
                # A matrix product uses nothing until its end, which only a sample of its loads can reach.
                del tracked
                sampled = execute(replace(following, sample=MOST_TAINTS // SAMPLE_SHARE))
                options = replace(counting, used_loads=sampled.used_loads)
                run = decode_run(execute(options))
            return run, options, False
    return run, options, True


def _are_all_used(tracked: Execution) -> bool:
    return _is_whole(tracked) and bool(tracked.used_loads.all())


def _with_all_used(run: Run, tracked: Execution) -> Run:
    sites = (tracked.layout.sites[index] for index in tracked.options.counted)
    return replace(run, always_used=frozenset(site.instruction for site in sites))


def _doubtful_sites(subject: Subject, run: Run) -> set[int]:
    """The sites whose races are harmless if their values are not used."""
    sites = list(_doubtful(subject.layout, _racing_loads(run)))
    for race in run.faults:
        if isinstance(race, Race) and race.place.space is Space.SHARED:
            pair = race.first.site, race.second.site
            if all(may_discard(site.instruction) for site in pair):
                sites += pair
    return {site.index for site in sites if site.instruction not in subject.always_used}


def _are_soon_confirmed(execute: Pass, options: Options, run: Run, tracked: Execution) -> bool:
    """Whether the start of a long run shows each of its races, between the same threads, with a used load.

    Other threads may drop what they load on the same line, and a report or a fix must not rest on those.
    """
    steps = tracked.scheduler.steps
    start = execute(replace(options, used_loads=tracked.used_loads, most_steps=steps, log_room=0))
    return _witnesses(run.faults) <= _witnesses(
        decode_fault(start.layout, each) for each in fault_records(start)
    )


def _witnesses(faults: Iterable[Fault]) -> set[object]:
    return {
        (_lines_of(each), each.first.thread, each.second.thread) for each in faults if isinstance(each, Race)
    }


def _lines_of(fault: Fault) -> object:
    if isinstance(fault, Race):
        return fault.reason, frozenset([fault.first.site.span, fault.second.site.span])
    return fault.at.site.span if isinstance(fault, BadAccess) else fault.kind


def _stray_loads(run: Run) -> Iterator[Step]:
    strays = (fault for fault in run.faults if isinstance(fault, BadAccess))
    return (fault.at for fault in strays if fault.reason is Reason.OUT_OF_RANGE and fault.place)


def _racing_loads(run: Run) -> Iterator[Step]:
    return (step for race in run.faults if isinstance(race, Race) for step in (race.first, race.second))


def _doubtful(layout: Layout, steps: Iterator[Step]) -> Iterator[Site]:
    """The kernels' plain loads among these, unless the code alone shows that their values are used."""
    for site, thread in steps:
        kernel = layout.placed[thread.task].code.kernel
        if kernel and site.kind is SiteKind.LOAD and not _is_surely_used(kernel.program, site.instruction):
            yield site


@functools.lru_cache(maxsize=4096)
def _is_surely_used(program: Program, load: Instruction) -> bool:
    blocks = (block for function in program.functions for block in function.blocks)
    block = next(block for block in blocks if load in block.instructions)
    selecting = {choice.branch for choice in selections(program)}
    path = [each for each in _path_after(block, load) if each not in selecting]
    return all(_reaches_use(result, path) for result in load.results)


def _path_after(block: Block, instruction: Instruction) -> Iterator[Instruction]:
    """The instructions that must follow this one, unless the thread fails."""
    yield from block.instructions[block.instructions.index(instruction) + 1 :]
    seen = {block}
    while True:
        onward = [each for each in block.successors if each.instructions[-1].op is not Op.FAIL]
        if len(onward) != 1 or onward[0] in seen:
            return
        block = onward[0]
        seen.add(block)
        yield from block.instructions


def _reaches_use(value: Value, path: list[Instruction]) -> bool:
    holders = {value}
    for each in path:
        reads = not holders.isdisjoint(each.operands)
        if reads and (each.op is Op.BRANCH or _writes_global_memory(each)):
            return True
        holders.difference_update(each.results)
        if reads and each.op.effect is Effect.PURE and (each.op not in _LOSSY or _widens(each)):
            holders.update(each.results)
    return False


def _widens(instruction: Instruction) -> bool:
    is_conversion = instruction.op is Op.CONVERT
    return is_conversion and instruction.results[0].type.size >= instruction.operands[0].type.size


def _writes_global_memory(instruction: Instruction) -> bool:
    is_write = instruction.op in (Op.STORE, Op.ATOMIC_STORE, Op.ATOMIC_UPDATE)
    return is_write and instruction.operands[0].type == Pointer(Space.GLOBAL)


def _unset_uses(tracked: Execution) -> Iterator[UnsetUse]:
    layout = tracked.layout
    for record in fault_records(tracked):
        if record.reason == Reason.UNSET:
            read, user = decode_fault(layout, record), layout.thread(record.other_thread)
            kernel = layout.placed[user.task].code.kernel
            assert isinstance(read, BadAccess) and read.place and kernel
            use = kernel.tracked.uses[record.event]
            # An atomic on a byte swaps the whole word, and puts the padding beside it back as it was.
            is_partly_set = record.other_writes
            if not (is_partly_set and use.op is Op.ATOMIC_CAS):
                yield UnsetUse(read.at, read.place, use, user, read.count)


def _is_librarys_own(use: UnsetUse) -> bool:
    """Whether a library reads its own unset scratch memory, only to choose a branch or a load.

    Thrust's set operations compare the junk past the end of a tile, and then discard what they chose.
    """
    site = use.at.site
    is_scratch = site.kind is SiteKind.LOAD and use.place.space is not Space.GLOBAL
    only_steers = bool(use.use.targets) or use.use.op is Op.LOAD
    return is_scratch and only_steers and site.span.library and use.use.span.library


def _with_races_first(run: Run, uses: list[UnsetUse]) -> Run:
    """Order the faults by cause: races may lead to unset values, and those to the other faults."""
    races = [fault for fault in run.faults if isinstance(fault, Race)]
    return replace(run, faults=(*races, *uses, *(each for each in run.faults if not isinstance(each, Race))))
