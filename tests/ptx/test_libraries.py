"""What nvcc makes of CUB, cooperative groups and libcu++ computes the right values and checks clean."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import gpusync as gs

pytestmark = pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")

GIVEN = np.random.default_rng(0).integers(100, size=512, dtype=np.int32)
ONE, TWO = GIVEN[:128], GIVEN[:256]
WARPS, ODD = ONE.reshape(4, 32), int((ONE % 2).sum())
REAL = ONE.astype(np.float32)

IN_ONE_BLOCK = {
    "warp_reduce": ONE.reshape(16, 8).sum(1),
    "warp_scan": WARPS.cumsum(1),
    "warp_sort": np.sort(GIVEN.reshape(4, 128)),
    "block_reduce": ONE.sum(),
    "block_scan": ONE.cumsum(),
    "radix_sort": np.sort(GIVEN),
    "merge_sort": np.sort(GIVEN),
    "small_tiles": ONE.reshape(16, 8).cumsum(1),
    "large_tiles": ONE.reshape(2, 64).sum(1).repeat(64),
    "partitions": [[warp[warp % 4 == mine % 4].sum() for mine in warp] for warp in WARPS],
    "coalesced": [ODD, *[1] * ODD, 0],
    "group_copy": ONE[::-1],
    "barrier": np.roll(ONE, -3),
    "barrier_copy": TWO.reshape(2, 128).sum(0)[::-1],
    "pipeline": GIVEN.reshape(4, 128).sum(0),
    "virtual_calls": np.where(ONE % 2, ONE + 1, ONE * 2),
    "maths": np.rint(100 * (np.sin(REAL * 1e6) + np.exp(-REAL) + np.log(REAL + 1) + REAL**0.3)),
}
IN_TWO_BLOCKS = {
    "grid_sync": TWO[::-1] + 1,
    "neighbours": np.roll(TWO, 128),
    "atomics": [256, 256, 1, 7],
    "latch": TWO[::-1] + 1,
    "semaphore": 8,
}
WANTED = {name: np.ravel(wanted) for name, wanted in (IN_ONE_BLOCK | IN_TWO_BLOCKS).items()}


@pytest.fixture(scope="module")
def module():
    """GPUSYNC_NVCC_FLAGS=-G tries the debug build, which takes several times as long."""
    flags = ["-std=c++17", *os.environ.get("GPUSYNC_NVCC_FLAGS", "").split()]
    return gs.load(Path(__file__).with_name("libraries.cu"), arch="sm_90", flags=flags)


def launch(module, name):
    return module[name].configure(1 + (name in IN_TWO_BLOCKS), 128, cooperative=name == "grid_sync")


@pytest.mark.parametrize("name", WANTED)
def test_it_is_clean_and_right(module, name):
    report = gs.check(launch(module, name), GIVEN, np.zeros_like(GIVEN))
    assert report.ok, str(report)
    np.testing.assert_array_equal(report.outputs[1][: len(WANTED[name])], WANTED[name])


@pytest.mark.parametrize("place", gs.devices(), ids=str)
@pytest.mark.parametrize("name", WANTED)
def test_it_runs(module, name, place):
    if place.is_gpu and place.target.name != "sm_90":
        pytest.skip("compiled for sm_90")
    out = gs.zeros(512, np.int32, place)
    launch(module, name)(gs.to_device(GIVEN.copy(), place), out)
    np.testing.assert_array_equal(out.numpy()[: len(WANTED[name])], WANTED[name])


def test_a_grid_sync_needs_a_cooperative_launch(module):
    with pytest.raises(AssertionError, match="cooperative"):
        module["grid_sync"][2, 128](GIVEN.copy(), np.zeros_like(GIVEN))
