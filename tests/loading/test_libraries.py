"""CUB, cooperative groups and libcu++: right use is clean and gives the right values, and misuse is flagged.

Each kernel takes a flag that breaks it.
"""

import functools
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

import gpusync as gs
from tests.support import slow

pytestmark = slow

SOURCES = Path(__file__).parent / "libraries"
VALUES = np.random.default_rng(0).integers(-1000, 1000, 192, np.int32)
BLOCK, FEW = VALUES[:96], VALUES[:72]


class Case(NamedTuple):
    file: str
    kernel: str
    expected: object
    """The first elements of `out`."""
    grid: int = 1
    block: int = 96
    breaks: bool = True

    def __str__(self):
        return self.kernel

    def load(self, build):
        return load(self.file, build)[self.kernel]

    def check(self, build, sound):
        launch = self.load(build).configure(self.grid, self.block, cooperative=self.kernel == "grid_sync")
        return gs.check(launch, VALUES.copy(), np.zeros(384, np.int32), sound)

    def assert_right(self, out):
        expected = np.ravel(self.expected)
        np.testing.assert_array_equal(out[: len(expected)], expected)


@functools.cache
def load(file, build):
    return gs.load(SOURCES / f"{file}.cu", flags=[build])


def reversed_tiles(values, size):
    tiles = values.reshape(-1, size)
    return (tiles.cumsum(1) + tiles.sum(1, keepdims=True))[:, ::-1]


def sums_by_label(bits):
    return [warp[warp & bits == value & bits].sum() for warp in BLOCK.reshape(3, 32) for value in warp]


ODD = np.count_nonzero(BLOCK % 2)
CASES = [
    Case("cub", "warp_reduce", BLOCK.reshape(3, 32).sum(1), breaks=False),
    Case("cub", "odd_warp_reduce", BLOCK.reshape(3, 32)[:, :24].sum(1)),
    Case("cub", "warp_scan", BLOCK.reshape(-1, 16).cumsum(1), breaks=False),
    Case("cub", "warp_sort", np.sort(VALUES.reshape(3, 64))),
    Case("cub", "block_reduce", VALUES.reshape(2, 96).sum(1)),
    Case("cub", "raking_reduce", VALUES.reshape(2, 96).sum(1)),
    Case("cub", "block_scan", VALUES.cumsum()),
    Case("cub", "raking_scan", VALUES.cumsum(), breaks=False),
    Case("cub", "radix_sort", np.sort(VALUES)),
    Case("cub", "merge_sort", np.sort(VALUES), block=64),
    Case("groups", "grid_sync", np.roll(VALUES, -2) + 2, grid=2),
    Case("groups", "small_tiles", reversed_tiles(BLOCK, 8)),
    Case("groups", "tiles_of_two_warps", reversed_tiles(VALUES[:128], 64), block=128),
    Case("groups", "labeled_partition", sums_by_label(3)),
    Case("groups", "binary_partition", sums_by_label(1), breaks=False),
    Case("groups", "coalesced_threads", [ODD, *[1] * ODD, 0], breaks=False),
    Case("groups", "group_copy", BLOCK[::-1]),
    Case("groups", "cluster_sync", np.roll(FEW, 36), 2, 36),
    Case("libcu", "atomic_updates", [FEW.sum(), 72, np.float32(71).view("i4"), 0, 144, 72], 2, 36, False),
    Case("libcu", "atomic_wait", [FEW[36:]] * 2, 2, 36),
    Case("libcu", "block_barrier", np.roll(FEW[:36], -3), 1, 36),
    Case("libcu", "block_pipeline", FEW[35::-1], 1, 36),
    Case("libcu", "device_barrier", np.roll(FEW, -3), 2, 36),
    Case("libcu", "latch", FEW[::-1] + 1, 2, 36),
    Case("libcu", "binary_semaphore", FEW.reshape(2, 36)[:, ::8].sum(), 2, 36),
    Case("libcu", "counting_semaphore", FEW.reshape(2, 36)[:, ::8].sum(), 2, 36),
]


@pytest.mark.parametrize("case", CASES, ids=str)
def test_right_use_is_clean_and_gives_the_right_values(case, build):
    report = case.check(build, sound=True)
    assert report.ok, str(report)
    case.assert_right(report.outputs[1])


@pytest.mark.parametrize("case", [case for case in CASES if case.breaks], ids=str)
def test_misuse_is_flagged_at_the_users_lines(case, build, uncompiled_fixes):
    (finding,) = case.check(build, sound=False).findings
    assert finding.kind == "race"
    assert {Path(location.file) for location in finding.locations} == {SOURCES / f"{case.file}.cu"}
    assert all(at.text.endswith("// here") for at in finding.locations if at.role == "fault"), finding


@pytest.mark.parametrize(
    "kernel", ["block_reduce", "raking_reduce", "block_scan", "radix_sort", "merge_sort"]
)
def test_storage_that_is_reused_too_soon_gets_its_barrier(kernel, build):
    (finding,) = next(case for case in CASES if case.kernel == kernel).check(build, sound=False).findings
    assert len({at.line for at in finding.locations if at.role == "fault"}) == 2
    assert finding.verified
    assert re.search(r"// here\n\+  __syncthreads\(\);\n   if \(sound\)", finding.diff)


# A launch uses the latch up, and the checker starts from what the CPU's launches left.
@pytest.mark.parametrize("case", [case for case in CASES if case.kernel != "latch"], ids=str)
def test_a_launch_gives_the_right_values(case, build, ptx_device, run):
    out = np.zeros(384, np.int32)
    run(
        case.load(build),
        case.grid,
        case.block,
        VALUES.copy(),
        out,
        True,
        cooperative=case.kernel == "grid_sync",
    )
    case.assert_right(out)
