"""Blocks push nodes on a list, and the last block walks it once all are there."""

import gpusync as gs

CASE = dict(grid=4, block=1, out0=6)


@gs.kernel
def kernel(data, flags, out):
    node = gs.block_id() + 1
    if node < gs.num_blocks():
        head = 0
        while True:
            data[node] = head
            seen = gs.atomic_cas(flags, 0, head, node, "release", "device")
            if seen == head:
                break
            head = seen
    else:
        while out[0] != 6:
            out[0] = 0
            node = gs.atomic_load(flags, 0, "acquire", "device")
            while node != 0:
                out[0] += node
                node = data[node]
