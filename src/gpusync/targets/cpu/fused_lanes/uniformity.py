"""Prove that a warp's live lanes reach each cut together, and find the registers in which they may differ.

A lane that ends or fails is no longer live, so only blocks that can reach a cut matter. Lanes that load from
one address get one value unless the kernel has a race. The proof must hold even with a race, so a load counts
as uniform only if the first lane can make it on behalf of all.
"""

from __future__ import annotations

from typing import NamedTuple

from gpusync.ir.flow import post_dominators, predecessors, reachable
from gpusync.ir.ops import ATOMIC_READS, Effect, Op
from gpusync.ir.program import Block, Function, Instruction, Register, Value
from gpusync.targets.cpu.fused_lanes.collectives import LANE, is_cut

Graph = dict[Block, set[Block]]


class Uniformity(NamedTuple):
    varying: set[Register]
    common_loads: set[Instruction]
    """The loads that count as uniform. The first lane to reach one makes it for the whole warp."""


def prove_uniform(function: Function, masks: list[Value]) -> Uniformity | None:
    """The kernel's `Uniformity`, or None if its lanes may reach different cuts or differ in a mask."""
    leading = reachable(filter(is_cut, function.blocks), predecessors(function))
    onward: Graph = {
        block: set() if is_cut(block) else leading.intersection(block.successors)
        for block in function.blocks
        if block in leading
    }
    joins = post_dominators(onward)
    # Sharing a load costs a branch, so first try without.
    for loads in (set(), _shareable_loads(onward)):
        varying = _varying(onward, joins, loads)
        if varying is not None and varying.isdisjoint(masks):
            return Uniformity(varying, loads)
    return None


def _shareable_loads(onward: Graph) -> set[Instruction]:
    """The loads that a lane makes at most once in a phase, and before any atomic read or call.

    After one of those, the lane may have acquired what another lane wrote in the same phase.
    """
    acquiring = (b for b in onward if any(each.op in (*ATOMIC_READS, Op.CALL) for each in b.instructions))
    late = reachable(acquiring, onward)
    return {
        each
        for block in onward.keys() - late
        for each in block.instructions
        if each.op is Op.LOAD and block not in reachable(onward[block], onward)
    }


def _varying(
    onward: Graph, joins: dict[Block, frozenset[Block]], loads: set[Instruction]
) -> set[Register] | None:
    """The registers that may differ among the lanes, or None if the lanes may reach different cuts.

    Loads that turn out to differ are dropped from `loads`.
    """
    varying = {LANE}
    divided: set[Block] = set()  # Blocks that only some of the lanes may be in.
    forks = {block for block in onward if len(onward[block]) > 1}
    size = 0
    while size != (size := len(varying) + len(divided)):
        for block in onward:
            for each in block.instructions:
                is_repeatable = each.op.effect is Effect.PURE or each in loads
                if block in divided or not is_repeatable or not varying.isdisjoint(each.operands):
                    varying.update(each.results)
                    loads.discard(each)
            if block in forks and not varying.isdisjoint(block.instructions[-1].operands):
                forks.remove(block)
                after = joins[block] - {block}
                if not after:
                    return None
                divided |= reachable(onward[block], onward, stops=after) - after
    return varying
