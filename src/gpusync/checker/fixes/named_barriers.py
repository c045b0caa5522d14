"""Propose a named barrier, for a race among some of the warps of a kernel that already uses such barriers."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator

from gpusync.checker.fixes.applying import edited
from gpusync.checker.fixes.edits import Edit, Strength
from gpusync.checker.fixes.excerpts import WHOLE
from gpusync.checker.fixes.placement import Position, is_unconditional, ragged_guard
from gpusync.checker.fixes.remedies import NamedSync
from gpusync.checker.fixes.spelling.lookup import language_at
from gpusync.checker.fixes.spelling.python import Python
from gpusync.checker.run import Schedule, Subject, replay
from gpusync.checker.run.sites import Site, is_counted_barrier
from gpusync.ir.ops import WARPGROUP_BARRIERS, Op
from gpusync.ir.program import Constant
from gpusync.ir.types import Order, Scope


def named_barrier_edits(subject: Subject, positions: Iterable[Position], near: Site) -> Iterator[Edit]:
    """Propose a named barrier at each of the positions that only some of the block's warps reach.

    `near` is the site for which the positions were found. Only Python kernels get one: in other languages,
    libraries reserve barriers of their own, so no name is known to be free.
    """
    if (name := _free_name(subject.sites)) is None:
        return
    for action, at in positions:
        is_for_some = not is_unconditional(at, near.span) and not ragged_guard(subject, at, Op.BARRIER)
        if is_for_some and isinstance(language_at(at), Python):
            threads = _threads_at(subject, Edit(action, at, Op.FENCE, Strength(Order.ACQ_REL, Scope.BLOCK)))
            if 0 < threads < max(task.geometry.threads for task in subject.kernels):
                yield Edit(action, at, NamedSync.op, remedy=NamedSync(name, threads))


def _free_name(sites: Iterable[Site]) -> int | None:
    """Give the lowest unused name, which costs a block least.

    If some names are chosen at run time, those are likely to be low too, so give the highest.
    """
    names = [site.instruction.operands[0] for site in sites if is_counted_barrier(site.instruction)]
    known = [name.value for name in names if isinstance(name, Constant)]
    free = [name for name in range(1, WARPGROUP_BARRIERS) if name not in known]
    return free[0 if len(known) == len(names) else -1] if names and free else None


def _threads_at(subject: Subject, fence: Edit) -> int:
    """Count the threads of a block, in whole warps, that reach a position. A trial fence there logs them."""
    log = replay(edited(subject, [fence]), Schedule(), (), WHOLE).log
    threads = (event.thread for event in log or () if event.site.span._replace(caller=None) == fence.at)
    warps = {thread.group(Scope.WARP): thread.group(Scope.BLOCK) for thread in threads}
    return max(Counter(warps.values()).values(), default=0) * subject.rules.lanes
