"""The second child to reach a node adds both sums and climbs on, as in building a BVH."""

import gpusync as gs

CASE = dict(grid=4, block=1, out0=10)


@gs.kernel
def kernel(data, flags, out):
    node = gs.num_blocks() + gs.block_id()
    data[node] = gs.block_id() + 1
    while node > 1:
        node //= 2
        if gs.atomic_add(flags, node, 1, "acq_rel", "device") == 0:
            return
        data[node] = data[2 * node] + data[2 * node + 1]
    out[0] = data[1]
