"""A kernel with every operation that a GPU target has to lower."""

import math

import numpy as np

import gpusync as gs


@gs.function(inline=False)
def leave_unless(keep, value):
    assert value != 13, "unlucky"
    if not keep:
        gs.exit()
    return value + 1


@gs.kernel
def everything(flag, tiny, words, half, wide, floats, scale):
    thread, mask = gs.global_id(), wide[0]
    shared, dynamic = gs.shared_array(64, gs.int32), gs.dynamic_shared_array(gs.int32)
    local = gs.local_array(16, gs.int32)
    either = shared if flag else words
    local[words[1]] = gs.atomic_add(either, thread, tiny) + gs.is_shared(either) + len(dynamic)
    gs.sync_threads()
    gs.store_vector(words, 4 * thread, gs.load_vector(dynamic, 4 * thread))
    gs.fence(words[2], words[3])
    gs.memory_fence()
    gs.sleep(words[4])
    gs.sync_lane(mask)
    wide[thread] = gs.match_any(wide[1], mask) | gs.match_all(words[5]) | gs.lane_mask() | gs.ballot(flag)
    words[6] = (
        gs.shuffle_up(local[words[7]], 1) + gs.read_first_lane(words[8]) + gs.lane_sum(words[9], mask=mask)
    )
    words[10] = gs.atomic_cas(shared, 0, 1, 2) + gs.atomic_max(words, 0, 3) + gs.clock() + gs.lane_id()
    words[11] = leave_unless(flag, gs.int32(floats[1])) // words[12] + gs.leading_zeros(mask)
    gs.atomic_add(floats, 0, gs.float32(gs.bfloat16(math.sqrt(floats[2]) * half)))
    print(flag, tiny, half, mask, floats[0], scale)


ARGUMENTS = (
    True,
    np.int8(1),
    np.zeros(16, np.int32),
    np.float16(1),
    np.zeros(2, np.uint64),
    np.zeros(4, np.float32),
    0.5,
)
