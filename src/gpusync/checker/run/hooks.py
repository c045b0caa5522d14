"""Load the engine: the functions that Python and instrumented kernels call."""

from __future__ import annotations

import functools
import threading
from typing import NamedTuple

from gpusync.forks import delaying_forks
from gpusync.runtime import native

_LOADING = threading.Lock()


class Hooks(NamedTuple):
    """Addresses of C functions."""

    advance: int
    load: int
    store: int
    load_vector: int
    store_vector: int
    access: int
    preview: int
    forget_locals: int
    fence: int
    fence_wave: int
    sync_wave: int
    set_mbarrier: int
    use_mbarrier: int
    begin: int
    commit: int
    wait: int
    proxy_fence: int
    mark_register: int
    test_register: int
    read_timer: int
    store_pair_allocated: int
    discard: int
    allows_relative_lanes: int
    cancel_cluster: int
    cross_call: int
    count_rounds: int
    waits_in_vain: int
    keep_values: int
    report_stray_print: int
    derive: int
    use: int
    loaded: int
    stored: int
    accessed: int
    printed: int


@functools.cache
def hooks() -> Hooks:
    # Threads that come at once must get one copy of the engine, since a hook is known by its address.
    with delaying_forks(), _LOADING:
        return _loaded()


@functools.cache
def _loaded() -> Hooks:
    return Hooks(**native.load_lazily(Hooks._fields, _helpers))


def _helpers() -> tuple[object, ...]:
    """The engine's sources are imported only if the cache lacks their code."""
    from gpusync.checker.engine import faults, registers, tensor_memory, tracking
    from gpusync.checker.engine.order import agents, fences, proxies
    from gpusync.checker.engine.schedule import cancelling, scheduler, watchdogs
    from gpusync.checker.engine.shadow import atomics, definedness, plain
    from gpusync.checker.engine.sync import barriers, mbarriers, waves
    from gpusync.checker.engine.threads import timer, warps

    return (
        scheduler.advance,
        plain.load,
        plain.store,
        plain.load_vector,
        plain.store_vector,
        definedness.access,
        atomics.preview,
        definedness.forget_locals,
        fences.fence,
        waves.fence_wave,
        waves.sync_wave,
        mbarriers.set_mbarrier,
        mbarriers.use_mbarrier,
        mbarriers.begin,
        agents.commit,
        agents.wait,
        proxies.proxy_fence,
        registers.mark_register,
        registers.test_register,
        timer.read_timer,
        tensor_memory.store_pair_allocated,
        tensor_memory.discard,
        tensor_memory.allows_relative_lanes,
        cancelling.cancel_cluster,
        warps.cross_call,
        barriers.count_rounds,
        watchdogs.waits_in_vain,
        faults.keep_values,
        faults.report_stray_print,
        tracking.derive,
        tracking.use,
        tracking.loaded,
        tracking.stored,
        tracking.accessed,
        tracking.printed,
    )
