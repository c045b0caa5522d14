"""Find the block that finishes last, so that one launch can also combine the blocks' results."""

from gpusync.frontends.python.definitions import function
from gpusync.frontends.python.intrinsics import static_assert
from gpusync.frontends.python.primitives import (
    atomic_add,
    atomic_load,
    atomic_store,
    fence,
    shared_array,
    sync_threads,
)
from gpusync.ir.types import Scope, bool_, int32
from gpusync.library.counters import Words
from gpusync.library.position import flat_num_blocks, flat_thread_id


@function
def last_block(ticket: Words, scope: Scope | str = "device") -> bool:
    """True in every thread of the last block to get here, which then sees what all blocks wrote before.

    Every block calls it once, with all its live threads. `ticket` is an array of one integer that starts at
    zero, such as `gs.zeros(1, gs.int32)`. It is zero again afterwards, ready for the next launch.
    """
    static_assert(
        scope in ("device", "system", Scope.DEVICE, Scope.SYSTEM),
        "last_block orders one block after the others, so its scope is 'device' or 'system'",
    )
    leader, is_last = shared_array(1, int32), shared_array(1, bool_)
    # Whichever store lands last picks the leader, since thread 0 may have exited.
    atomic_store(leader, 0, flat_thread_id(), "relaxed", "block")
    sync_threads()
    if atomic_load(leader, 0, "relaxed", "block") == flat_thread_id():
        # RELEASE hands this block's writes, which the barrier has ordered, to the last block's ACQUIRE.
        is_last[0] = atomic_add(ticket, 0, 1, "release", scope) == flat_num_blocks() - 1
        if is_last[0]:
            fence("acquire", scope)
            atomic_store(ticket, 0, 0, "relaxed", scope)
    sync_threads()
    return bool(is_last[0])
