"""A mock of hip-python's `hip.hip` with two GPUs, whose memory is the host's.

It imitates what in HIP could expose a fault in the runtime: a current device and a last error,
parameters read at the launch, and kernels that run only later.
"""

import ctypes
import enum
import functools
import itertools
from types import SimpleNamespace

import numpy as np

from gpusync.ir.program import pack
from gpusync.runtime.device import Geometry

hipError_t = enum.IntEnum(
    "hipError_t",
    {
        "hipSuccess": 0,
        "hipErrorInvalidValue": 1,
        "hipErrorOutOfMemory": 2,
        "hipErrorNoDevice": 100,
        "hipErrorInvalidHandle": 400,
        "hipErrorNotReady": 600,
        "hipErrorIllegalAddress": 700,
        "hipErrorPeerAccessAlreadyEnabled": 704,
        "hipErrorStreamCaptureUnsupported": 900,
    },
)


class Refusal(Exception):
    pass


def call(method):
    """Return a status and then any result, as hip-python does."""

    @functools.wraps(method)
    def wrapped(self, *arguments):
        try:
            result = method(self, *arguments)
        except Refusal as refusal:
            self.last_error = hipError_t[str(refusal)]
            return self.last_error, *[None] * (method.__name__ in ("hipMalloc", "hipGetDeviceCount"))
        return (hipError_t.hipSuccess,) if result is None else (hipError_t.hipSuccess, result)

    return wrapped


class MockHip:
    hipError_t = hipError_t
    hipMemoryType = SimpleNamespace(hipMemoryTypeUnregistered=0, hipMemoryTypeHost=1, hipMemoryTypeDevice=2)
    hipMemcpyKind = SimpleNamespace(hipMemcpyDefault=4)
    hipFunction_attribute = SimpleNamespace(HIP_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES=1)
    hipHostMallocPortable, hipHostMallocMapped, hipHostMallocCoherent = 1, 2, 0x40000000
    hipEventDisableTiming = 2
    hipDeviceProp_t = hipPointerAttribute_t = SimpleNamespace

    def __init__(self):
        self.chips = ["gfx942:sramecc+:xnack-", "gfx942:sramecc+:xnack-"]
        self.images = {}
        """For each code object, its Code and what runs it on the CPU."""
        self.current, self.last_error, self.capture_mode = 0, None, 0
        self.capturing, self.fault = set(), None
        self.memory, self.queue, self.history, self.peers, self.pending = {}, [], [], set(), {}
        self.version, self.open_pools = 60_241_134, set()
        self.virtual = {}
        """The GPUs that each address of virtual memory is mapped for."""
        self._handles = itertools.count(100)

    def exchange_capture_mode(self, mode):
        mode, self.capture_mode = self.capture_mode, mode
        return mode

    def _unsafe_in_a_capture(self):
        if self.capturing and self.capture_mode != 2:
            raise Refusal("hipErrorStreamCaptureUnsupported")

    def hipGetLastError(self):
        error, self.last_error = self.last_error, None
        return (error or hipError_t.hipSuccess,)

    @call
    def hipGetDeviceCount(self):
        if not self.chips:
            raise Refusal("hipErrorNoDevice")
        return len(self.chips)

    @call
    def hipGetDeviceProperties(self, properties, ordinal):
        vars(properties).update(
            name=b"Mock Instinct",
            gcnArchName=self.chips[ordinal].encode(),
            totalGlobalMem=1 << 30,
            multiProcessorCount=3,
        )

    @call
    def hipGetDevice(self):
        return self.current

    @call
    def hipSetDevice(self, ordinal):
        self.current = ordinal

    def _allocate(self, size, ordinal):
        self._unsafe_in_a_capture()
        if size > 1 << 30:
            raise Refusal("hipErrorOutOfMemory")
        block = np.full(size + 256, 0xAB, np.uint8)
        address = block.ctypes.data + -block.ctypes.data % 256
        self.memory[address] = block, ordinal
        return address

    @call
    def hipMalloc(self, size):
        return self._allocate(size, self.current)

    @call
    def hipHostMalloc(self, size, flags):
        assert flags == self.hipHostMallocPortable | self.hipHostMallocMapped | self.hipHostMallocCoherent
        return self._allocate(size, None)

    @call
    def hipFree(self, address):
        assert self.memory.pop(address)[1] is not None

    @call
    def hipHostFree(self, address):
        assert self.memory.pop(address)[1] is None

    @call
    def hipMemcpy(self, destination, source, size, kind):
        ctypes.memmove(destination, source, size)

    @call
    def hipPointerGetAttributes(self, address):
        for start, (block, ordinal) in self.memory.items():
            if start <= address < block.ctypes.data + len(block):
                return SimpleNamespace(type=1 if ordinal is None else 2, device=ordinal or 0)
        return SimpleNamespace(type=0, device=-2)

    @call
    def hipDeviceCanAccessPeer(self, ordinal, peer):
        return 1

    @call
    def hipDeviceEnablePeerAccess(self, peer, flags):
        if (self.current, peer) in self.peers:
            raise Refusal("hipErrorPeerAccessAlreadyEnabled")
        self.peers.add((self.current, peer))

    @call
    def hipModuleLoadData(self, image):
        self._unsafe_in_a_capture()
        code, executable = self.images[image]
        return SimpleNamespace(code=code, executable=executable, ordinal=self.current)

    @call
    def hipModuleGetFunction(self, module, name):
        assert name == module.code.symbol.encode()
        return module

    @call
    def hipFuncGetAttribute(self, attribute, function):
        return function.code.shared_bytes

    @call
    def hipModuleOccupancyMaxActiveBlocksPerMultiprocessor(self, function, threads, shared_bytes):
        return 2

    def _launch(self, how, function, *arguments):
        *sizes, shared_bytes, stream, table = arguments
        if function.ordinal != self.current or stream == 666:
            raise Refusal("hipErrorInvalidHandle")
        offsets, end = pack(function.code.parameters)
        packed, pointers = bytearray(end), (ctypes.c_void_p * len(offsets)).from_address(table)
        for offset, type_, pointer in zip(offsets, function.code.parameters, pointers, strict=True):
            packed[offset : offset + type_.size] = ctypes.string_at(pointer, type_.size)
        start = function.executable.prepare(Geometry(tuple(sizes[:3]), tuple(sizes[3:]), shared_bytes), 0)
        self.queue.append(lambda: start(bytes(packed)))
        self.history.append(f"{self.current}.{stream} {how}")

    @call
    def hipModuleLaunchKernel(self, *arguments):
        assert arguments[-1] is None
        self._launch("runs", *arguments[:-1])

    @call
    def hipModuleLaunchCooperativeKernel(self, *arguments):
        self._launch("cooperates", *arguments)

    @call
    def hipDeviceSynchronize(self):
        while self.queue:
            self.queue.pop(0)()
        self.pending.clear()
        if fault := self.fault:
            self.fault = None
            raise Refusal(fault)

    @call
    def hipStreamSynchronize(self, stream):
        pass

    @call
    def hipRuntimeGetVersion(self):
        return self.version

    # The next four are called through ctypes, and so return only a status.
    def hipStreamGetCaptureInfo(self, stream, status, number):
        status._obj.value = number._obj.value = stream.value in self.capturing
        return 0

    def hipMemGetAccess(self, flags, location, address):
        if address.value not in self.virtual:
            self.last_error = hipError_t.hipErrorInvalidValue
            return self.last_error
        flags._obj.value = 3 * (location[1] in self.virtual[address.value])
        return 0

    def hipDeviceGetMemPool(self, pool, ordinal):
        pool._obj.value = 50 + ordinal
        return 0

    def hipMemPoolSetAccess(self, pool, access, count):
        assert (access[0], access[2], count.value) == (1, 3, 1)
        self.open_pools.add((access[1], pool.value - 50))
        return 0

    @call
    def hipEventCreateWithFlags(self, flags):
        return next(self._handles)

    @call
    def hipEventRecord(self, event, stream):
        self.pending[event] = f"{self.current}.{stream}"

    @call
    def hipEventQuery(self, event):
        self._unsafe_in_a_capture()
        if event in self.pending:
            raise Refusal("hipErrorNotReady")

    @call
    def hipStreamWaitEvent(self, stream, event, flags):
        self.history.append(f"{self.current}.{stream} waits for {self.pending[event]}")

    @call
    def hipEventDestroy(self, event):
        self.pending.pop(event, None)
