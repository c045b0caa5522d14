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
VECTORS = 16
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
def next_tile(ticket):
    """Tiles go out in the order that blocks start, so that a block waits only for blocks that are running."""
    tile = gs.shared_array(1, gs.int32)
    if gs.thread_id() == 0:
        tile[0] = gs.atomic_add(ticket, 0, 1, "relaxed", "device")
        if tile[0] == gs.num_blocks() - 1:
            gs.atomic_store(ticket, 0, 0, "relaxed", "device")
    gs.sync_threads()
    return gs.int64(tile[0])


@gs.function
def scan_stretch(values):
    """Scan a warp's values in place, and give their total."""
    running = values.dtype.type(0)
    for v in gs.static_range(VECTORS):
        for w in gs.static_range(1, WIDTH):
            values[v, w] += values[v, w - 1]
        through_me = values[v, WIDTH - 1]
        for power in gs.static_range(gs.trailing_zeros(gs.num_lanes())):
            earlier = gs.shuffle_up(through_me, 1 << power)
            if gs.lane_id() >= 1 << power:
                through_me += earlier
        below = gs.shuffle_up(through_me, 1)
        for w in gs.static_range(WIDTH):
            values[v, w] += running + below if gs.lane_id() else running
        running += gs.shuffle_idx(through_me, gs.num_lanes() - 1)
    return running


@gs.function
def sum_before_stretch(stretch_total, status, tile, epoch):
    """The sum of the earlier tiles and of this block's earlier warps."""
    dtype, warps = stretch_total.dtype.type, THREADS // gs.num_lanes()
    sums = gs.shared_array(warps, dtype)
    if gs.lane_id() == 0:
        sums[gs.warp_id()] = stretch_total
    gs.sync_threads()
    if gs.warp_id() == 0:
        theirs = sums[gs.lane_id()] if gs.lane_id() < warps else dtype(0)
        total = gs.lane_sum(theirs)
        if gs.lane_id() == 0:
            publish(status, tile, epoch + TOTAL, total)
        within = gs.lane_scan(theirs, exclusive=True)
        before = look_back(status, tile, epoch, dtype)
        if gs.lane_id() == 0:
            publish(status, tile, epoch + PREFIX, before + total)
        if gs.lane_id() < warps:
            sums[gs.lane_id()] = before + within
    gs.sync_threads()
    return sums[gs.warp_id()]


@gs.kernel
def scan(x, out, status, ticket, launch):
    """Each warp takes a stretch of the block's tile, as rows that have one vector for each lane."""
    tile, row = next_tile(ticket), gs.num_lanes() * WIDTH
    start = tile * TILE + gs.warp_id() * VECTORS * row + gs.lane_id() * WIDTH
    is_whole, left = (tile + 1) * TILE <= len(x), gs.int32(min(len(x) - start, TILE))
    values = gs.local_array((VECTORS, WIDTH), x.dtype)
    if is_whole:
        for v in gs.static_range(VECTORS):
            values[v, 0], values[v, 1], values[v, 2], values[v, 3] = gs.load_vector(x, start + v * row)
    else:
        for v in range(VECTORS):
            for w in range(WIDTH):
                values[v, w] = x[start + v * row + w] if v * row + w < left else 0

    before = sum_before_stretch(scan_stretch(values), status, tile, gs.uint32(2 * launch))

    if is_whole:
        for v in gs.static_range(VECTORS):
            gs.store_vector(
                out, start + v * row, tuple(before + values[v, w] for w in gs.static_range(WIDTH))
            )
    else:
        for v in range(VECTORS):
            for w in range(WIDTH):
                if v * row + w < left:
                    out[start + v * row + w] = before + values[v, w]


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
