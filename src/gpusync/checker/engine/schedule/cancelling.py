"""Let a running cluster take over one that has not started, as `clusterlaunchcontrol.try_cancel` does.

A request may always fail. The first schedule grants all that it can, so that a persistent loop goes round,
the random schedules grant some, and the others none, so that the clusters meet each other.
"""

from __future__ import annotations

from gpusync.checker.engine.schedule.grids import count_signals
from gpusync.checker.engine.schedule.hangs import note_progress
from gpusync.checker.engine.state.codes import ChoiceKind
from gpusync.checker.engine.state.world import Thread
from gpusync.checker.engine.threads.choices import choose
from gpusync.frontends.python.definitions import function
from gpusync.ir.layout import U64


@function(inline=False)
def cancel_cluster(thread: Thread) -> U64:
    """Give one more than the index of the cancelled cluster, or 0."""
    world, grid = thread.world, thread.grid
    if thread.is_stopped or grid.admitted == grid.clusters:
        return 0
    strategy = world.strategy
    if not (strategy.cancels or (strategy.is_random and choose(world, ChoiceKind.CANCEL, 4) != 0)):
        return 0
    grid.admitted += 1
    grid.finished += 1
    world.scheduler.finished_blocks += grid.cluster_blocks
    count_signals(world, grid, grid.cluster_blocks)
    note_progress(world)
    return grid.admitted
