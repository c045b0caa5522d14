"""A prefix sum that reads its input once, by Merrill and Garland's decoupled look-back.

Each block scans a tile and publishes the tile's total. It then walks back over the tiles before it, adding
their totals, until it meets one that has published its whole prefix. A status and its value share one atomic
word, so no fence is needed.
"""

import numpy as np

import gpusync as gs

THREADS = 256
WIDTH = 4
"""Values in a 16-byte vector."""
VECTORS = 8
"""For each thread."""
TILE = THREADS * VECTORS * WIDTH
TOTAL, PREFIX = 0, 1
"""Added to twice the launch's number, so that earlier launches' words read as not yet published."""


@gs.function
def publish(status, tile, tag, value):
    gs.atomic_store(status, tile, gs.uint64(tag) << 32 | gs.bitcast(value, gs.uint32), "relaxed", "device")


@gs.function
def look_back(status, tile, epoch, dtype):
    """The sum of all the tiles before `tile`. One warp calls it, and reads a tile for each lane at a time."""
    before = dtype(0)
    while True:
        theirs = tile - 1 - gs.lane_id()
        word = gs.uint64(epoch + PREFIX) << 32  # Before the first tile, the prefix is zero.
        while True:
            if theirs >= 0:
                word = gs.atomic_load(status, theirs, "relaxed", "device")
            state = gs.uint32(word >> 32) - epoch
            nearest = gs.trailing_zeros(gs.ballot(state == PREFIX))
            if not gs.ballot(state > PREFIX and gs.lane_id() <= nearest):
                break
        before += gs.lane_sum(gs.bitcast(gs.uint32(word), dtype) if gs.lane_id() <= nearest else dtype(0))
        if nearest < gs.num_lanes():
            return before
        tile -= gs.num_lanes()


@gs.function
def scan_tile(x, out, status, tile, epoch, whole):
    """A warp takes a stretch of the tile, as rows of one vector for each lane."""
    dtype = x.dtype.type
    row = gs.num_lanes() * WIDTH
    start = tile * TILE + gs.warp_id() * VECTORS * row + gs.lane_id() * WIDTH
    values = gs.local_array((VECTORS, WIDTH), dtype)
    for v in gs.static_range(VECTORS):
        if whole:
            vector = gs.load_vector(x, start + v * row, WIDTH)
        for w in gs.static_range(WIDTH):
            i = start + v * row + w
            values[v, w] = vector[w] if whole else x[i] if i < len(x) else 0

    running = dtype(0)
    for v in gs.static_range(VECTORS):
        for w in gs.static_range(1, WIDTH):
            values[v, w] += values[v, w - 1]
        through_me = gs.lane_scan(values[v, WIDTH - 1])
        below = gs.shuffle_up(through_me, 1)
        offset = running + below if gs.lane_id() else running
        for w in gs.static_range(WIDTH):
            values[v, w] += offset
        running += gs.shuffle_idx(through_me, gs.num_lanes() - 1)

    warps = THREADS // gs.num_lanes()
    stretches = gs.shared_array(warps + 1, dtype)
    if gs.lane_id() == 0:
        stretches[gs.warp_id()] = running
    gs.sync_threads()
    offset, total = dtype(0), dtype(0)
    for warp in gs.static_range(warps):
        if warp == gs.warp_id():
            offset = total
        total += stretches[warp]
    if gs.warp_id() == 0:
        if gs.lane_id() == 0:
            publish(status, tile, epoch + TOTAL, total)
        before = look_back(status, tile, epoch, dtype)
        if gs.lane_id() == 0:
            publish(status, tile, epoch + PREFIX, before + total)
            stretches[warps] = before
    gs.sync_threads()

    offset += stretches[warps]
    for v in gs.static_range(VECTORS):
        i = start + v * row
        sums = values[v, 0] + offset, values[v, 1] + offset, values[v, 2] + offset, values[v, 3] + offset
        if whole:
            gs.store_vector(out, i, sums)
        else:
            for w in gs.static_range(WIDTH):
                if i + w < len(x):
                    out[i + w] = sums[w]


@gs.kernel
def scan(x, out, status, ticket, launch):
    # Tiles are handed out in the order that blocks start, so a block waits only for blocks that are running.
    mine = gs.shared_array(1, gs.int32)
    if gs.thread_id() == 0:
        mine[0] = gs.atomic_add(ticket, 0, 1, "relaxed", "device")
        if mine[0] == gs.num_blocks() - 1:
            gs.atomic_store(ticket, 0, 0, "relaxed", "device")
    gs.sync_threads()
    tile, epoch = gs.int64(mine[0]), gs.uint32(2 * launch)
    if (tile + 1) * TILE <= len(x):
        scan_tile(x, out, status, tile, epoch, whole=True)
    else:
        scan_tile(x, out, status, tile, epoch, whole=False)


class Scan:
    """`Scan(size, device)(x, out)` writes the inclusive prefix sums of `size` four-byte values."""

    def __init__(self, size, device):
        self.size = size
        self.tiles = max(1, -(-size // TILE))
        self.status = gs.zeros(self.tiles, gs.uint64, device)
        self.ticket = gs.zeros(1, gs.int32, device)
        self.launches = 0

    def __call__(self, x, out):
        if not x.shape == out.shape == (self.size,):
            raise ValueError(f"expected two arrays of {self.size} values, got {x.shape} and {out.shape}")
        scan[self.tiles, THREADS](x, out, self.status, self.ticket, self.launches + 1)
        self.launches += 1


def main():
    device = gs.devices()[0]
    values = np.random.default_rng(0).integers(100, size=1_000_003, dtype=np.int32)
    out = gs.zeros(len(values), np.int32, device)
    Scan(len(values), device)(gs.to_device(values, device), out)
    assert np.array_equal(out.numpy(), values.cumsum())
    print(f"{len(values):,} prefix sums on {device}, ending in {out[-1]:,}")


if __name__ == "__main__":
    main()
