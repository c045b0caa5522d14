"""A mock of NVIDIA's driver and its bindings, with only calls that CUDA 12.0 has. It runs no kernel.

Its memory is the host's. It refuses the code that a real driver would, and records the rest.
"""

import ctypes
import functools
import importlib.util
import re
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from gpusync.runtime import discovery, drivers
from gpusync.runtime.drivers import cuda, libcuda
from tests.runtime import support

bindings = pytest.importorskip("cuda.bindings.driver")

NEWEST_PTX = {12000: 80, 12020: 82, 12040: 84, 12060: 85, 12080: 87, 13000: 90}
NEWER_INSTRUCTIONS = {b"fence.acquire": 86, b".b128": 83}


class Refusal(Exception):
    pass


def call(method):
    """Return a status and then any result, as the bindings do."""

    @functools.wraps(method)
    def wrapped(self, *arguments):
        try:
            result = method(self, *arguments)
        except Refusal as refusal:
            return getattr(bindings.CUresult, f"CUDA_ERROR_{refusal}"), None
        return (bindings.CUresult.CUDA_SUCCESS, *([] if result is None else [result]))

    return wrapped


def answer(result=None):
    return call(lambda self, *arguments: result)


class MockCuda:
    def __init__(self, version, capabilities):
        self.version, self.capabilities, self.contexts = version, capabilities, [0]
        self.memory, self.launches, self.opened_pools = {}, [], set()
        self.pools, self.virtual = {}, {}
        """By the start of an allocation: its pool, or the GPUs that it is mapped for."""

    def __getattr__(self, name):
        if name.startswith("cu"):
            raise RuntimeError(f'Function "{name}" not found')
        return getattr(bindings, name)

    cuInit = cuCtxSetCurrent = cuCtxSynchronize = cuStreamSynchronize = answer()
    cuEventRecord = cuStreamWaitEvent = cuEventDestroy = cuEventQuery = cuCtxEnablePeerAccess = answer()
    cuMemFree = answer()
    cuEventCreate = cuCtxGetCurrent = cuDeviceCanAccessPeer = cuDevicePrimaryCtxGetState = answer(1)
    cuThreadExchangeStreamCaptureMode = cuStreamIsCapturing = answer(0)
    cuDeviceGetName, cuDeviceTotalMem = answer(b"Mock GPU"), answer(1 << 30)
    cuDeviceGet = call(lambda self, ordinal: ordinal)
    cuDevicePrimaryCtxRetain = call(lambda self, ordinal: 1 + ordinal)
    cuDeviceGetCount = call(lambda self: len(self.capabilities))
    cuCtxPushCurrent = call(lambda self, context: self.contexts.append(context - 1))
    cuCtxPopCurrent = call(lambda self: self.contexts.pop())
    cuModuleGetFunction = call(lambda self, module, name: module)
    cuFuncGetAttribute = call(lambda self, attribute, function: 1024 * ("THREADS" in attribute.name))

    @call
    def cuDeviceGetAttribute(self, attribute, ordinal):
        major, minor = divmod(self.capabilities[ordinal], 10)
        return {"MAJOR": major, "MINOR": minor}.get(attribute.name[-5:], 1 << 16)

    @call
    def cuMemAlloc(self, size):
        block = np.zeros(size // 8 + 1, np.uint64)
        self.memory[block.ctypes.data] = block
        return block.ctypes.data

    @call
    def cuMemcpy(self, destination, source, size):
        ctypes.memmove(destination, source, size)

    def _start(self, address):
        return max(start for start in self.memory if start <= address)

    @call
    def cuPointerGetAttributes(self, count, attributes, address):
        start = self._start(address)
        known = {
            "CONTEXT": start not in self.pools | self.virtual,
            "MEMPOOL_HANDLE": self.pools.get(start, 0),
        }
        return [known[each.name.removeprefix("CU_POINTER_ATTRIBUTE_")] for each in attributes]

    @call
    def cuMemPoolSetAccess(self, pool, accesses, count):
        self.opened_pools |= {(pool, each.location.id, int(each.flags)) for each in accesses}

    @call
    def cuMemGetAccess(self, location, address):
        return 3 * (location.id in self.virtual[self._start(address)])

    @call
    def cuModuleLoadDataEx(self, image, count, options, values):
        if not image.startswith(b"\x7fELF"):
            version = int(re.search(rb"^\.version (\d+\.\d)", image, re.MULTILINE)[1].replace(b".", b""))
            if version > NEWEST_PTX[self.version]:
                raise Refusal("UNSUPPORTED_PTX_VERSION")
            is_for_newer = (
                int(re.search(rb"\.target sm_(\d+)", image)[1]) > self.capabilities[self.contexts[-1]]
            )
            if is_for_newer or any(
                word in image and version < first for word, first in NEWER_INSTRUCTIONS.items()
            ):
                raise Refusal("INVALID_PTX")
        return Module(image)

    def cuModuleGetGlobal(self, module, name):
        """Every variable in the tests is an int32, or an array."""
        size = int(re.search(rb"\b%b(?:\[(\d+)\])?\s*[=;]" % name, module.image)[1] or 4)
        return 0, module.variables.setdefault(name, np.zeros(size, np.uint8)).ctypes.data, size

    @call
    def cuLaunchKernelEx(self, configuration, function, table, extra):
        count = len(re.findall(rb"\.param\s", function.image.partition(b".entry")[2].partition(b")")[0]))
        words = [
            ctypes.c_int32.from_address(at).value for at in (ctypes.c_void_p * count).from_address(table)
        ]
        self.launches.append(SimpleNamespace(image=function.image, words=words))


class Module(int):
    def __new__(cls, image):
        module = super().__new__(cls, 1)
        module.image, module.variables = image, {}
        return module


def install(monkeypatch, version, *capabilities):
    """Make the machine's driver a mock of this version, with a GPU of each compute capability."""
    mock = MockCuda(version, capabilities)
    library = SimpleNamespace(cuDriverGetVersion=lambda out: setattr(out._obj, "value", version))
    # The mock's GPUs get a module of their own, since their arrays and a real GPU's may be freed at any time.
    spec = importlib.util.find_spec("gpusync.runtime.drivers.cuda_driver")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.cu, module._launch_address = mock, lambda: 0
    monkeypatch.setitem(sys.modules, spec.name, module)
    monkeypatch.setattr(drivers, "cuda_driver", module, raising=False)
    monkeypatch.setattr(libcuda, "library", lambda: library)
    monkeypatch.setattr(discovery, "_search", functools.cache(lambda: cuda.search()[0]))
    monkeypatch.setattr("gpusync.runtime.launch.shortcut._Demand.is_high", False)
    for name in ("launch.placement", "launch.shortcut", "arrays.interop"):
        monkeypatch.setattr(f"gpusync.runtime.{name}.ambient_stream", lambda gpu: 0)
    monkeypatch.setattr(support.put, "_launches", {})
    monkeypatch.setattr(support.put, "_shortcuts", {})
    return mock
