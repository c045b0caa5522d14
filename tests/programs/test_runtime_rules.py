"""Each call of the runtime orders what CUDA's reference says and no more, and fails as it does on a GPU."""

import pytest

from gpusync.checker.run.world.rules import rules_for
from gpusync.checker.settings import Settings
from gpusync.programs.choices import Choices
from gpusync.programs.process.building import build
from gpusync.programs.process.recipes import Recipe
from gpusync.programs.runner import covered, run_built
from gpusync.runtime.device import Geometry
from tests.programs import test_command
from tests.programs.test_faults import named_lines

BETWEEN_TWO_KERNELS = """stream_query event_query elapsed to_pageable from_pageable within_device within_host
memset host_function free destroyed legacy_sync recorded_again other_gpu_sync other_gpu_free peer_copy_barrier
external_event peer_event legacy_streams"""
FAULTS = {name: ("race", {"fill", "use"}) for name in BETWEEN_TWO_KERNELS.split()} | {
    "registered": ("race", {"fill", "upload"}),
    "graph_launches": ("race", {"fill"}),
    "dependent": ("race", {"fill", "depend"}),
    "dependent_past_event": ("race", {"fill", "depend"}),
    "dependent_in_graph": ("race", {"fill", "depend"}),
    "peer_copy": ("race", {"fill", "peer copy"}),
    "default_copy": ("race", {"fill", "peer copy"}),
    "no_peer_access": ("bounds", {"fill"}),
    "no_pool_access": ("bounds", {"fill"}),
}
VALUES = """\
count 3
distinct 1 1 1
GPU 0: own 2, common 11
GPU 1: own 2, common 12
GPU 1: own 3, common 13
a new thread has GPU 0
10 GiB more, 49152 shared bytes
on GPU 1, reachable 0
cudaDeviceEnablePeerAccess(1, 0): cudaSuccess
on GPU 1, reachable 1
cudaDeviceEnablePeerAccess(1, 0): cudaErrorPeerAccessAlreadyEnabled
atomics 1
box 6 7 10 11
cudaLaunchKernel((void*)bump, 1, 1, nullptr, 0, far.one): cudaErrorInvalidResourceHandle
cudaEventRecord(near.event, far.one): cudaErrorInvalidResourceHandle
cudaEventElapsedTime(&time, near.event, far.event): cudaErrorInvalidResourceHandle
after the reset: own 1 there, data 6 here
cudaDeviceDisablePeerAccess(1): cudaErrorPeerAccessNotEnabled
relayed 70
relayed 71
"""


@pytest.fixture(scope="module")
def run(sources, tmp_path_factory):
    built = build(Recipe.parse([str(sources / "ordering.cu")]), covered(), tmp_path_factory.mktemp("rules"))
    return lambda *words, **choices: (
        run_built(built, ["ordering", *words], Settings(), Choices(**choices)).report
    )


@pytest.mark.parametrize("name", FAULTS)
def test_an_order_that_is_not_promised_is_a_fault(run, name):
    report = run(name)
    assert [(each.kind, named_lines(each)) for each in report.findings] == [FAULTS[name]], report


@pytest.mark.parametrize("name", FAULTS)
def test_an_order_that_is_promised_is_clean(run, name):
    report = run(name, "fixed")
    assert report.ok, report


def test_each_gpu_has_its_own_state(run, capfd):
    """The expected text follows the reference. It has not been compared with a machine of several GPUs."""
    report = run("values", gpus=3)
    assert capfd.readouterr().out == VALUES
    assert report.ok, report


def test_one_gpu_has_no_second(run, capfd):
    run("values", gpus=1)
    assert capfd.readouterr().out == "cudaSetDevice(number): cudaErrorInvalidDevice\n"


@pytest.mark.parametrize("gpus", [0, 9])
def test_the_count_of_gpus_has_limits(gpus):
    done = test_command.run("app.cu", "--gpus", gpus)
    assert done.returncode == 2 and "Invalid value for '--gpus'" in done.stderr


def test_calls_fail_as_they_do_on_a_gpu(sources, tmp_path, capfd):
    """error_codes.txt was printed by an H200, with CUDA 13.0."""
    built = build(Recipe.parse([str(sources / "error_codes.cu")]), covered(), tmp_path)
    report = run_built(built, ["error_codes"], Settings(), Choices(gpus=1)).report
    assert capfd.readouterr().out.splitlines() == (sources / "error_codes.txt").read_text().splitlines()
    assert report.ok, report


@pytest.mark.parametrize(
    "target, threads, shared_bytes, blocks",
    [
        ("sm_90", 64, 7 << 10, 28),  # Each block also takes 1 KiB for the system.
        ("sm_90", 65, 0, 21),  # Threads come in whole warps.
        ("sm_75", 32, 4353, 14),  # Shared memory comes in multiples of 256 bytes there.
        ("sm_87", 32, 0, 16),
        ("sm_88", 512, 0, 3),
        ("sm_110", 32, 0, 24),
        ("sm_120", 32, 0, 24),
        ("sm_121", 32, 49 << 10, 2),
        ("gfx942", 65, 4 << 10, 16),
        ("gfx1100", 32, 0, 64),
        ("gfx1100", 256, 64 << 10, 2),  # Two compute units pool their shared memory.
    ],
)
def test_occupancy(target, threads, shared_bytes, blocks):
    rules = rules_for(target)
    geometry = Geometry((1 << 20, 1, 1), (threads, 1, 1), shared_bytes)
    assert rules.blocks_per_multiprocessor(threads, shared_bytes) == blocks
    assert rules.resident_blocks(geometry, 0) == blocks * rules.capacity.multiprocessors
    assert rules.blocks_per_multiprocessor(threads, rules.shared_bytes_each(blocks)) == blocks
