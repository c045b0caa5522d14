"""A barrier for all the blocks of a launch."""

from __future__ import annotations

from gpusync.frontends.python.definitions import Const, record
from gpusync.frontends.python.intrinsics import u32
from gpusync.frontends.python.primitives import atomic_add, atomic_load, fence, sync_threads
from gpusync.ir.types import Scope, uint32
from gpusync.library.counters import Words, device_words, flat_block_id, flat_num_blocks, initialize, scope_of
from gpusync.library.position import flat_thread_id

PHASE = 1 << 31


@record
class GridBarrier:
    """Every thread of the grid waits in `sync` for all the others, and then sees what they wrote."""

    __cooperative__ = True

    scope: Const[Scope]
    words: Words

    def __init__(self, scope: Scope | str = "device", *, device: object = None) -> None:
        scope = scope_of(self, scope, narrowest=Scope.DEVICE)
        initialize(self, scope=scope, words=device_words(1, uint32, scope, device))

    def sync(self) -> None:
        sync_threads()
        if flat_thread_id() == 0:
            share = u32(PHASE - (flat_num_blocks() - 1) if flat_block_id() == 0 else 1)
            before = atomic_add(self.words, 0, share, "release", self.scope)
            now = before + share
            while not (now ^ before) & PHASE:
                now = atomic_load(self.words, 0, "relaxed", self.scope)
            fence("acquire", self.scope)
        sync_threads()
