"""Sum an array in one launch: each block sums its share, and the last to finish adds up the shares."""

import numpy as np

import gpusync as gs

THREADS = 512


@gs.kernel
def total(x, partial, ticket, out):
    width = 16 // x.dtype.itemsize
    threads = gs.num_blocks() * gs.num_threads()
    whole = len(x) - len(x) % width
    mine = x.dtype.type(0)
    for i in range(gs.global_id() * width, whole, threads * width):
        for value in gs.load_vector(x, i, width):
            mine += value
    for i in range(whole + gs.global_id(), len(x), threads):
        mine += x[i]

    mine = gs.block_sum(mine)
    if gs.thread_id() == 0:
        partial[gs.block_id()] = mine

    if gs.last_block(ticket):
        mine = 0
        for block in range(gs.thread_id(), gs.num_blocks(), gs.num_threads()):
            mine += partial[block]
        mine = gs.block_sum(mine)
        if gs.thread_id() == 0:
            out[0] = mine


class Sum:
    """`Sum(dtype, device)(x, out)` writes the sum of `x` to `out[0]`."""

    def __init__(self, dtype, device):
        self.partial = gs.zeros(2 * device.multiprocessors, dtype, device)
        self.ticket = gs.zeros(1, gs.int32, device)
        self.most_blocks = len(self.partial)

    def __call__(self, x, out):
        blocks = min(x.shape[0] // (16 * THREADS) + 1, self.most_blocks)
        total[blocks, THREADS](x, self.partial, self.ticket, out)


def main():
    device = gs.devices()[0]
    values = np.random.default_rng(0).integers(100, size=1_000_003, dtype=np.int32)
    out = gs.zeros(1, np.int32, device)
    Sum(np.int32, device)(gs.to_device(values, device), out)
    assert out[0] == values.sum()
    print(f"{len(values):,} values add up to {out[0]:,} on {device}")


if __name__ == "__main__":
    main()
