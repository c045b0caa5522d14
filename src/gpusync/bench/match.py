"""Time `match_any` with the GPU full, as the keys in a warp go from all equal to all different."""

import numpy as np

import gpusync as gs
from gpusync.bench.suite import Ours, Setting, Suite, expect
from gpusync.bench.timing import seconds_per_run

THREADS = 256
KEYS = 4
"""For each thread."""
ROUNDS = 1024
DISTINCT = {"1": 1, "4": 4, "16": 16, "64": 64, "256": 256, "4,096": 4096, "2^30": 1 << 30}


@gs.kernel
def match(keys: gs.Array, out: gs.Array, rounds: int, bits: gs.Const[int | None]) -> None:
    """Each round flips the same bits of every key, which leaves the answer as it was."""
    mine = tuple(keys[k, gs.global_id()] for k in gs.static_range(KEYS))
    total = out.dtype.type(0)
    for turn in range(gs.uint32(rounds)):
        for key in mine:
            total += out.dtype.type(gs.match_any(key ^ gs.uint32(turn), bits=bits))
    out[gs.global_id()] = total


def measure(setting: Setting, bits: int, distinct: int, blocks: int, rounds: int) -> float:
    device, lanes = setting.device, setting.device.lanes
    draws = np.random.default_rng(0).integers(distinct, size=(KEYS, blocks * THREADS), dtype=np.uint64)
    # Spread the keys over all their bits, unless they are meant to be small.
    spread = (draws + 1) * np.uint64(0xBF58476D1CE4E5B9)
    keys = (draws if bits < 32 else spread ^ spread >> 31).astype(np.uint64 if bits == 64 else np.uint32)
    x, out = gs.to_device(keys, device), gs.zeros(blocks * THREADS, f"uint{lanes}", device)
    launch = match[blocks, THREADS]
    seconds = seconds_per_run(lambda: launch(x, out, rounds, bits if bits < 32 else None), gs.synchronize)
    warps = keys.reshape(KEYS, -1, lanes)
    masks = np.packbits(warps[..., None] == warps[..., None, :], axis=-1, bitorder="little").view(out.dtype)
    expect(out.numpy(), masks.sum(axis=0, dtype=out.dtype).ravel() * rounds)
    return seconds * device.multiprocessors / (keys.size // lanes * rounds)


def _suite(bits: int) -> Suite:
    return Suite(
        f"match{bits}",
        f"match_any on {bits}-bit keys, for one warp on one multiprocessor",
        lambda device: {
            f"drawn from {label}": (bits, distinct, 8 * device.multiprocessors, ROUNDS)
            for label, distinct in DISTINCT.items()
            if distinct <= 1 << bits
        },
        (Ours(measure),),
    )


SUITES = _suite(8), _suite(32), _suite(64)
