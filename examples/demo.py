"""A last-block sum and a match_any histogram on the best device present, and the checker at work."""

import sys
import time

import numpy as np

import gpusync as gs

THREADS = 256
BINS = 256


@gs.kernel
def total(x, partial, ticket, out):
    """Each block adds up its share, and the last block to finish adds up the shares."""
    mine = gs.float32(0)
    for i in range(4 * gs.global_id(), len(x), 4 * gs.num_blocks() * gs.num_threads()):
        a, b, c, d = gs.load_vector(x, i)
        mine += (a + b) + (c + d)
    mine = gs.block_sum(mine)

    is_last = gs.shared_array(1, gs.int32)
    if gs.thread_id() == 0:
        partial[gs.block_id()] = mine
        # The release hands this share to whichever block draws the last ticket, and so acquires.
        gs.fence("release", "device")
        is_last[0] = gs.atomic_add(ticket, 0, 1, "relaxed", "device") == gs.num_blocks() - 1
        gs.fence("acquire", "device")
    gs.sync_threads()

    if is_last[0]:
        mine = gs.float32(0)
        for block in range(gs.thread_id(), gs.num_blocks(), gs.num_threads()):
            mine += partial[block]
        mine = gs.block_sum(mine)
        if gs.thread_id() == 0:
            out[0] = mine
            ticket[0] = 0


@gs.kernel
def histogram(keys, counts):
    """Lanes that hold the same key elect one of them to count it for all."""
    bins = gs.shared_array(BINS, gs.int32)
    for key in range(gs.thread_id(), BINS, gs.num_threads()):
        bins[key] = 0
    gs.sync_threads()

    for i in range(gs.global_id(), len(keys), gs.num_blocks() * gs.num_threads()):
        peers = gs.match_any(keys[i])
        if peers & gs.lanes_below() == 0:
            gs.atomic_add(bins, keys[i], gs.popcount(peers), "relaxed", "block")
    gs.sync_threads()

    for key in range(gs.thread_id(), BINS, gs.num_threads()):
        gs.atomic_add(counts, key, bins[key], "relaxed", "device")


@gs.kernel
def hasty_total(x, partial, ticket, out):
    """It gives the right sum almost everywhere, but the last block never acquires the others' shares."""
    mine = gs.block_sum(x[gs.global_id()])
    if gs.thread_id() == 0:
        partial[gs.block_id()] = mine
        gs.fence("release", "device")
        if gs.atomic_add(ticket, 0, 1, "relaxed", "device") == gs.num_blocks() - 1:
            for block in range(gs.num_blocks()):
                out[0] += partial[block]


def best_time(work, repeats=3):
    """In milliseconds, and what the last repeat gave."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = work()
        gs.synchronize()
        times.append(1000 * (time.perf_counter() - start))
    return min(times), result


def report(title, agrees, ours, numpys):
    verdict = "agrees with" if agrees else "DIFFERS FROM"
    print(f"{title}: {verdict} NumPy; {ours:.3f} ms, against NumPy's {numpys:.3f} ms")
    return agrees


def show_sum(values, blocks):
    x, partial = gs.to_device(values), gs.zeros(blocks, np.float32)
    ticket, out = gs.zeros(1, np.int32), gs.zeros(1, np.float32)
    ours, _ = best_time(lambda: total[blocks, THREADS](x, partial, ticket, out))
    numpys, expected = best_time(values.sum)
    return report("Last-block sum", np.isclose(out[0], expected, rtol=1e-4), ours, numpys)


def show_histogram(values, blocks):
    keys, results = gs.to_device(values), [gs.zeros(BINS, np.int32) for _ in range(3)]
    unused = iter(results)
    ours, _ = best_time(lambda: histogram[blocks, THREADS](keys, next(unused)), len(results))
    numpys, expected = best_time(lambda: np.bincount(values, minlength=BINS))
    agrees = all(np.array_equal(counts.numpy(), expected) for counts in results)
    return report("match_any histogram", agrees, ours, numpys)


def show_checker(blocks=8):
    x = np.ones(4 * blocks * THREADS, np.float32)
    arguments = x, np.zeros(blocks, np.float32), np.zeros(1, np.int32), np.zeros(1, np.float32)
    print("\nThe checker needs no GPU. The last-block sum above:\n")
    print(correct := gs.check(total[blocks, THREADS], *arguments))
    print("\nA sum with its acquire fence left out:\n")
    print(faulty := gs.check(hasty_total[blocks, THREADS], *arguments))
    return correct.ok and [finding.verified for finding in faulty.findings] == [True]


def main():
    device = gs.devices()[0]
    # A whole number of blocks, so that the lanes of a warp leave the histogram's loop together.
    size = 1 << 26 if device.is_gpu else 1 << 20
    blocks = 8 * device.multiprocessors
    print(f"{size:,} values on {device.name} ({device.description})")
    random = np.random.default_rng(0)
    agreed = [
        show_sum(random.random(size, np.float32), blocks),
        show_histogram(random.integers(BINS, size=size, dtype=np.int32), blocks),
        show_checker(),
    ]
    return 0 if all(agreed) else 1


if __name__ == "__main__":
    sys.exit(main())
