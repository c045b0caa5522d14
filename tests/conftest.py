"""Fixtures that run one test on every device present."""

import copy
import functools
import os

import numpy as np
import pytest

from gpusync.frontends.ptx.module import PtxModule
from gpusync.frontends.python import compiler
from gpusync.frontends.python.definitions import record_fields
from gpusync.ir.verify import verify
from gpusync.runtime import discovery
from gpusync.runtime.arrays.array import to_device
from gpusync.runtime.arrays.retention import synchronize
from gpusync.runtime.cores import VARIABLE, usable_cores
from gpusync.targets.cpu.operations import Lowering
from gpusync.targets.llvm_text import Emitter
from gpusync.targets.lookup import GPU_TARGETS, target_named

# A pytest-xdist worker's share is one core, on which no concurrent code would be tested.
os.environ.setdefault(VARIABLE, str(max(2, usable_cores())))
np.row_stack = np.vstack  # numba-cuda 0.30 still uses this name, which NumPy 2.5 dropped.


def pytest_addoption(parser):
    parser.addoption(
        "--compile-for",
        metavar="TARGETS",
        help="also compile each launched Python kernel for these GPUs: all, or a list like sm_75,gfx942",
    )


def pytest_generate_tests(metafunc):
    marks = metafunc.definition.iter_markers("parametrize")
    if "device" in metafunc.fixturenames and not any(mark.args[0] == "device" for mark in marks):
        metafunc.parametrize("device", ["cpu", "cpu64", *map(str, discovery.gpus())], indirect=True)


@pytest.fixture(scope="session")
def device(request):
    """The CPU with 32 lanes, the CPU with 64, and each GPU, in turn."""
    return discovery.find_device(request.param)


@pytest.fixture(scope="session")
def gpu():
    if not discovery.gpus():
        pytest.skip("needs a GPU")
    return discovery.gpus()[0]


@pytest.fixture
def mock_cuda(monkeypatch):
    """`mock_cuda(12040, 80, 90)` gives this process a driver for CUDA 12.4, with an sm_80 and an sm_90."""
    from tests.runtime.cuda_mock import install

    yield functools.partial(install, monkeypatch)
    synchronize()


@pytest.fixture(scope="session")
def run(device):
    """`run(kernel, grid, block, *args, **options)` launches on `device` as if NumPy arrays lived there."""

    def run(kernel, grid, block, *args, **options):
        launch = kernel.configure(grid, block, device=device, **options)
        if not device.is_gpu:
            return launch(*args)
        copies = {}
        launch(*moved(args, device, copies))
        synchronize(device)
        for original, on_device in copies.values():
            if original.flags.writeable:
                original[...] = on_device.numpy()

    return run


def moved(value, device, copies):
    """`value` with each NumPy array in it replaced by a contiguous copy on `device`."""
    if isinstance(value, np.ndarray):
        if id(value) not in copies:
            copies[id(value)] = value, to_device(value, device)
        return copies[id(value)][1]
    if isinstance(value, tuple):
        items = [moved(item, device, copies) for item in value]
        return value._make(items) if hasattr(value, "_make") else tuple(items)
    if fields := record_fields(type(value)):
        value = copy.copy(value)
        for field in fields:
            object.__setattr__(value, field, moved(getattr(value, field), device, copies))
    return value


@pytest.fixture(scope="session", autouse=True)
def verify_programs():
    """Verify what the front ends give, and what the passes make of it on the way to LLVM text."""

    def result_verified(function):
        @functools.wraps(function)
        def wrapper(*args, **keywords):
            verify(program := function(*args, **keywords))
            return program

        return wrapper

    def argument_verified(method):
        @functools.wraps(method)
        def wrapper(self, program, *args, **keywords):
            verify(program)
            return method(self, program, *args, **keywords)

        return wrapper

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(compiler, "_program", result_verified(compiler._program))
        patch.setattr(PtxModule, "program", result_verified(PtxModule.program))
        # Every chain of passes ends in the CPU's or the checker's `Lowering`, or in an `Emitter`.
        for consumer in (Lowering, Emitter):
            patch.setattr(consumer, "__init__", argument_verified(consumer.__init__))
        yield


@pytest.fixture(scope="session", autouse=True)
def compile_for(request):
    names = request.config.getoption("--compile-for")
    if not names:
        yield
        return
    from gpusync.runtime.launch.kernel import PythonVariant

    targets = [target_named(name) for name in (GPU_TARGETS if names == "all" else names.split(","))]
    load = PythonVariant.load

    def load_and_compile(variant, device):
        for target in targets:
            assert variant.compile(target).binary
        return load(variant, device)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(PythonVariant, "load", load_and_compile)
        yield
