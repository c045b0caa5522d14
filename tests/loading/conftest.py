import pytest

import gpusync as gs
from gpusync.loading.nvcc import find_nvcc


@pytest.fixture(scope="session", autouse=True)
def nvcc():
    try:
        return find_nvcc()
    except gs.CompileError:
        pytest.skip("needs nvcc")


@pytest.fixture(scope="session")
def ptx_device(device):
    if device.lanes != 32 or device.name.startswith("hip"):
        pytest.skip("PTX is for NVIDIA's warps")
    return device
