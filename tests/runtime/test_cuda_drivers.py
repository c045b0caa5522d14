"""Older drivers and second GPUs, against a mock of NVIDIA's driver."""

import subprocess

import numpy as np
import pytest

import gpusync as gs
from gpusync.loading.compilers.nvcc import find_nvcc
from tests.runtime.support import put, seven
from tests.support import needs_nvcc


@gs.kernel
def hand_over(out, small, value):
    gs.fence("acquire", "device")
    out[0] = small + value


@gs.kernel
def load_pair(words):
    low, high = gs.atomic_load(words, 0, "relaxed", "device", count=2)
    words[2] = low + high


@pytest.mark.parametrize("version", [12000, 12020, 12060, 13000])
def test_a_launch_works_on_every_driver(mock_cuda, version):
    mock = mock_cuda(version, 90)
    gs.kernel(hand_over.__wrapped__)[1, 1](gs.zeros(3, np.int32), np.int8(4), np.int32(5))
    assert mock.launches[0].words[1:] == [3, 4, 5]
    assert (b"fence.acquire" in mock.launches[0].image) == (version == 13000)


def test_a_driver_from_before_cuda_12_is_named(mock_cuda):
    mock_cuda(11080, 80)
    with pytest.raises(gs.LaunchError, match=r"is for CUDA 11\.8, and gpusync needs one for CUDA 12\.0"):
        gs.zeros(1, np.int32, "cuda")


def test_a_primitive_that_the_driver_lacks_is_refused_at_its_line(mock_cuda):
    mock_cuda(12020, 90)
    with pytest.raises(gs.CompileError, match=r"128-bit atomic load, .* a driver from CUDA 12\.4 on"):
        load_pair[1, 1](gs.zeros(4, np.uint64))
    mock = mock_cuda(12040, 90)
    load_pair[1, 1](gs.zeros(4, np.uint64))
    assert b".b128" in mock.launches[0].image


@pytest.mark.parametrize(("version", "ptx"), [(12000, "8.0"), (12060, "8.5"), (12080, "8.7"), (13000, "9.0")])
def test_newer_ptx_is_given_the_drivers_version(mock_cuda, version, ptx):
    mock = mock_cuda(version, 80)
    for stamp, loaded in (("9.5", ptx), ("7.0", "7.0")):
        gs.loads(seven(stamp))["seven"][1, 1](gs.zeros(1, np.int32))
        assert mock.launches[-1].image == seven(loaded).encode() + b"\0"


@pytest.mark.parametrize(
    ("version", "newer", "older"),
    [
        (13000, "st.volatile.local.u32 [%out], 1;", "st.local.u32 [%out], 1;"),
        (13000, "st.volatile.global.u32 [%out], 1;", "st.volatile.global.u32 [%out], 1;"),
        (12020, '.pragma "used_bytes_mask 15"; ret;', " ret;"),
    ],
)
def test_what_nvcc_adds_unasked_is_left_out(mock_cuda, version, newer, older):
    mock = mock_cuda(version, 90)
    gs.loads(seven("9.5", newer))["seven"][1, 1](gs.zeros(1, np.int32))
    assert f"\n    {older}\n".encode() in mock.launches[0].image


@needs_nvcc
def test_a_newer_instruction_needs_a_ptxas_of_the_drivers_major_release(mock_cuda, monkeypatch):
    if b"release 13." not in subprocess.check_output([find_nvcc(), "--version"]):
        pytest.skip("needs CUDA 13's toolkit")
    text = seven("9.0", ".reg .b128 %pair; ld.relaxed.gpu.b128 %pair, [%out];")
    mock_cuda(12020, 90)
    with pytest.raises(gs.DeviceError, match=r"is PTX 9\.0, .* compile with the toolkit of CUDA 12\.2"):
        gs.loads(text)["seven"][1, 1](gs.zeros(1, np.int32))
    mock = mock_cuda(13000, 90)
    monkeypatch.setattr("gpusync.runtime.drivers.cuda_driver.newest_ptx", lambda version: 82)
    gs.loads(text)["seven"][1, 1](gs.zeros(1, np.int32))
    assert mock.launches[0].image.startswith(b"\x7fELF")


def test_a_peers_pool_is_opened_and_its_virtual_memory_must_be_mapped(mock_cuda):
    mock = mock_cuda(12040, 80, 80)
    out, launch = gs.zeros(4, np.int32, "cuda:1"), put.configure(1, 1, device="cuda:0")
    (address,) = mock.memory
    launch(out, 1)
    assert not mock.opened_pools
    mock.pools[address] = 77
    launch(out, 1)
    assert mock.opened_pools == {(77, 0, 3)}
    mock.pools, mock.virtual = {}, {address: {1}}
    with pytest.raises(
        gs.LaunchError, match="has not mapped for cuda:0, as with torch's expandable_segments"
    ):
        launch(out, 1)
    mock.virtual[address].add(0)
    launch(out, 1)
    assert len(mock.launches) == 3
