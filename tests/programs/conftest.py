import platform
import sys
from pathlib import Path

import pytest

import gpusync as gs
from gpusync.loading.nvcc import find_nvcc

collect_ignore = ["cases"]


@pytest.fixture(scope="session")
def sources():
    """The folder of test programs. Whatever builds one asks for it."""
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        pytest.skip("programs run on x86-64 Linux")
    try:
        find_nvcc()
    except gs.CompileError:
        pytest.skip("needs nvcc")
    return Path(__file__).parent / "sources"
