"""The twin's rules for who holds which columns and lanes of tensor memory (PTX ISA 9.7.16.7 and 9.7.16.8.1).

They go over one block's steps, each of which has ended before the next begins.
"""

from typing import NamedTuple

from gpusync.checker.engine.state.codes import Convention

COLUMNS, SIZES = 512, (32, 64, 128, 256, 512)


class Step(NamedTuple):
    verb: str
    """One of "alloc", "dealloc", "relinquish" and "store"."""
    line: int
    warp: int
    columns: int = 0
    allocation: int = 0
    """Which of the block's allocations gave the address, to which `column` and `lane` are added."""
    column: int = 0
    lane: int = 0


class Verdict(NamedTuple):
    rule: str | None
    """The first that is broken."""
    line: int | None
    conventions: set


def verdict(steps, addresses, is_strict):
    """The ISA does not say where an allocation lies, so `addresses` has those that the run gave."""
    held, sizes, may_allocate, conventions = set(), [], True, set()
    for step in steps:
        if step.verb == "relinquish":
            may_allocate = False
            continue
        if step.verb == "alloc":
            broken = {
                "size": step.columns not in SIZES,
                "relinquished": not may_allocate,
                "growing": step.columns > min(sizes, default=COLUMNS),
                "full": step.columns > COLUMNS - len(held),
            }
        else:
            first = addresses[step.allocation] + step.column
            columns, own = set(range(first, first + step.columns)), step.warp % 4 * 32
            is_relative = step.verb == "store" and step.lane == 0 != own and not is_strict
            conventions |= {Convention.RELATIVE_LANES} if is_relative else set()
            broken = {
                "size": step.verb == "dealloc" and step.columns not in SIZES,
                "address": step.verb == "dealloc" and (first % 32 or step.lane),
                "lanes": step.verb == "store" and step.lane != own and not is_relative,
                "unallocated": not columns <= held,
            }
        if rule := next(filter(broken.get, broken), None):
            return Verdict(rule, step.line, conventions)
        if step.verb == "alloc":
            given = set(range(addresses[len(sizes)], addresses[len(sizes)] + step.columns))
            assert given <= set(range(COLUMNS)) - held, f"line {step.line} is given columns that are not free"
            held |= given
            sizes.append(step.columns)
        elif step.verb == "dealloc":
            held -= columns
    return Verdict("leaked" if held else None, None, conventions)


def parting(ends):
    """Judge warps that end at these `bar.sync 0`s, each given as its line and the next instruction.

    9.7.13.1 has a whole block execute the same one. Give None if it does, and otherwise a convention or NONE.
    """
    if len({line for line, _ in ends}) == 1:
        return None
    is_last = all(following == "tcgen05.dealloc" for _, following in ends)
    return Convention.LAST_BARRIER if is_last else Convention.NONE
