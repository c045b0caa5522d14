"""Every object gives right results under contention on every device, launch after launch."""

import numpy as np
import pytest

import gpusync as gs
from tests.library.scenarios import SCENARIOS, Size


def crowded(device):
    if device.is_gpu:
        return Size(device, 2 * device.multiprocessors, 3 * device.lanes + 8, 4)
    return Size(device, 6, device.lanes + 8, 4)


def launch_and_compare(trial, size, launches):
    for done in range(1, launches + 1):
        trial.kernel.configure(size.blocks, size.threads, cooperative=True, device=size.device)(
            *trial.arguments
        )
        np.testing.assert_array_equal(trial.arguments[-1].numpy(), trial.wanted(done))
        if isinstance(trial.arguments[0], gs.Latch):
            trial.arguments[0].reset()


@pytest.mark.parametrize("name", SCENARIOS)
def test_result_is_right_in_each_launch(device, name):
    size = crowded(device)
    launch_and_compare(SCENARIOS[name](size), size, launches=3)
