"""Count keys in one launch: in shared memory first, then across blocks, with no pass to clear the counts."""

import numpy as np

import gpusync as gs

THREADS = 512


@gs.function
def count(bins, key):
    if gs.uint64(key) < len(bins):
        gs.atomic_add(bins, key, 1, "relaxed", "block")


@gs.kernel
def histogram(keys, running, ticket, out, size: gs.Const[int]):
    bins = gs.shared_array(size, gs.uint32)
    for key in range(gs.thread_id(), size, gs.num_threads()):
        bins[key] = 0
    gs.sync_threads()

    width = 16 // keys.dtype.itemsize
    threads = gs.num_blocks() * gs.num_threads()
    whole = len(keys) - len(keys) % width
    for i in range(gs.global_id() * width, whole, threads * width):
        for value in gs.load_vector(keys, i, width):
            count(bins, value)
    for i in range(whole + gs.global_id(), len(keys), threads):
        count(bins, keys[i])
    gs.sync_threads()

    for key in range(gs.thread_id(), size, gs.num_threads()):
        if bins[key]:
            gs.atomic_add(running, key, bins[key], "relaxed", "device")
    if gs.last_block(ticket):
        for key in range(gs.thread_id(), size, gs.num_threads()):
            out[key] = running[key]
            running[key] = 0


class Histogram:
    """`Histogram(size, device)(keys, out)` counts each key below `size`, and leaves out the others."""

    def __init__(self, size, device):
        self.size = size
        self.running = gs.zeros(size, gs.int64, device)
        self.ticket = gs.zeros(1, gs.int32, device)
        self.most_blocks = 4 * device.multiprocessors

    def __call__(self, keys, out):
        blocks = min(keys.shape[0] // (16 * THREADS) + 1, self.most_blocks)
        histogram[blocks, THREADS](keys, self.running, self.ticket, out, self.size)


def main():
    device = gs.devices()[0]
    keys = np.random.default_rng(0).binomial(255, 0.3, size=1_000_003).astype(np.int32)
    out = gs.zeros(256, np.int64, device)
    Histogram(256, device)(gs.to_device(keys, device), out)
    assert np.array_equal(out.numpy(), np.bincount(keys, minlength=256))
    print(f"the commonest of {len(keys):,} keys is {out.numpy().argmax()}, on {device}")


if __name__ == "__main__":
    main()
