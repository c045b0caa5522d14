"""NVIDIA GPUs, through the CUDA driver. Each is used in its primary context, which torch and CuPy share."""

from __future__ import annotations

import ctypes
import functools
import math
import struct
from collections.abc import Callable, Sequence
from typing import Any

from cuda.bindings import driver as cu

from gpusync.ir.program import Program, pack
from gpusync.ir.source import CompileError
from gpusync.runtime.device import Executable, Geometry, LaunchError, Start
from gpusync.runtime.drivers import libcuda, older_ptx
from gpusync.runtime.drivers.errors import NewerPtxError, driver_error
from gpusync.runtime.drivers.gpu import Gpu
from gpusync.runtime.drivers.parameters import ParameterBuffers
from gpusync.targets.lookup import nvidia_target
from gpusync.targets.nvptx.chips import newest_ptx
from gpusync.targets.target import Limits

_DEFAULT_SHARED_BYTES = 48 << 10
"""A kernel must opt in to use more shared memory than this."""
_FEW_REGISTERS = 64
"""With at most this many registers for each thread, a block of 1,024 threads fits every chip."""
_LOG_BYTES = 8192


def _error(status: Any, doing: str, log: str = "") -> Exception:
    return driver_error(status.name.removeprefix("CUDA_ERROR_"), f"{status.name} from {doing}", log)


def _checked(function: Callable[..., Any], *arguments: object) -> Any:
    status, *results = function(*arguments)
    if status:
        raise _error(status, function.__name__)
    return results[0] if results else None


def usable_gpus() -> tuple[list[Gpu], str]:
    """The GPUs that can be used, and the reason to give a user who asks for another."""
    if status := cu.cuInit(0)[0]:
        return [], f"NVIDIA's driver did not start ({status.name}); see nvidia-smi and CUDA_VISIBLE_DEVICES"
    gpus: list[Gpu] = []
    reason = "CUDA_VISIBLE_DEVICES decides which GPUs NVIDIA's driver shows"
    for ordinal in range(_checked(cu.cuDeviceGetCount)):
        try:
            gpus.append(CudaGpu(ordinal))
        except CompileError as error:
            reason = f"On cuda:{ordinal}, {error.message}"
    return gpus, reason


class CudaGpu(Gpu):
    platform = "cuda"

    def __init__(self, ordinal: int) -> None:
        self.ordinal = ordinal
        self.name = f"cuda:{ordinal}"
        self._handle = _checked(cu.cuDeviceGet, ordinal)
        self.description = _checked(cu.cuDeviceGetName, 256, self._handle).partition(b"\0")[0].decode()
        self.memory_bytes = _checked(cu.cuDeviceTotalMem, self._handle)
        self.multiprocessors = self._attribute("MULTIPROCESSOR_COUNT")
        major, minor = (self._attribute(f"COMPUTE_CAPABILITY_{part}") for part in ("MAJOR", "MINOR"))
        self.capability = 10 * major + minor
        self.driver_version = libcuda.version()
        self.target = nvidia_target(major, minor, self.driver_version)
        self._limits = self.target.limits._replace(
            shared_bytes=self._attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")
        )

    def _attribute(self, name: str) -> int:
        attribute = getattr(cu.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(_checked(cu.cuDeviceGetAttribute, attribute, self._handle))

    @property
    def limits(self) -> Limits:
        return self._limits

    @functools.cached_property
    def _context(self) -> Any:
        """The GPU's primary context. It is retained on first use, since that takes memory and time."""
        return _checked(cu.cuDevicePrimaryCtxRetain, self._handle)

    def attempt(self, function: Callable[..., Any], *arguments: object) -> Any:
        """Call the driver in this GPU's context, and without disturbing any graph that is being captured."""
        (failed,) = cu.cuCtxPushCurrent(self._context)
        _, mode = cu.cuThreadExchangeStreamCaptureMode(cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED)
        try:
            return function(*arguments)
        finally:
            if mode is not None:
                cu.cuThreadExchangeStreamCaptureMode(mode)
            if not failed:
                cu.cuCtxPopCurrent()

    def call(self, function: Callable[..., Any], *arguments: object) -> Any:
        status, *results = self.attempt(function, *arguments)
        if status:
            raise _error(status, f"{function.__name__} on {self.name}")
        return results[0] if results else None

    def become_default(self) -> None:
        """Give a thread that has no context the first GPU's, as CUDA's runtime would, for faster launches."""
        if self.ordinal == 0 and not int(_checked(cu.cuCtxGetCurrent)):
            _checked(cu.cuCtxSetCurrent, self._context)

    def load_module(self, binary: bytes, name: str, registers: int | None = None) -> Any:
        """Load PTX or a cubin. `name` is for errors, and `registers` is the limit for each thread."""
        version, newest = older_ptx.version_of(binary), newest_ptx(self.driver_version)
        if version > newest:
            binary = older_ptx.restated(binary, newest)
        log = bytearray(_LOG_BYTES)
        options: dict[Any, object] = {
            cu.CUjit_option.CU_JIT_ERROR_LOG_BUFFER: log,
            cu.CUjit_option.CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES: len(log),
        }
        if registers:
            options[cu.CUjit_option.CU_JIT_MAX_REGISTERS] = registers
        status, module = self.attempt(
            cu.cuModuleLoadDataEx, binary, len(options), list(options), list(options.values())
        )
        diagnostics = log.rstrip(b"\0").decode(errors="replace")
        if version > newest and status == cu.CUresult.CUDA_ERROR_INVALID_PTX:
            release = libcuda.release(self.driver_version)
            problem = f"{name} is PTX {older_ptx.spelled(version)}, and this driver for {release} rejects it"
            fix = f"update the driver, or compile with the toolkit of {release}"
            raise NewerPtxError(f"{problem}; {fix}\n{diagnostics}".rstrip())
        if status:
            raise _error(status, f"loading {name}", diagnostics)
        return module

    def executable(
        self, module: Any, symbol: str, parameter_bytes: int, offsets: Sequence[int]
    ) -> CudaExecutable:
        """`offsets` say where gpusync packs the parameters, which may differ from the driver's layout.

        The driver aligns parameters within its constant bank, and so moves one that is aligned to more than
        16 bytes.
        """
        function = self.call(cu.cuModuleGetFunction, module, symbol.encode())
        return CudaExecutable(self, function, parameter_bytes, offsets)

    def variable(self, module: Any, name: str) -> tuple[int, int]:
        """The address and size of a module's global variable."""
        status, address, size = self.attempt(cu.cuModuleGetGlobal, module, name.encode())
        if status:
            raise _error(status, f"looking up {name}")
        return int(address), int(size)

    def load(self, program: Program) -> Executable:
        code = self.target.compile(program)
        offsets, size = pack([parameter.type for parameter in program.kernel.parameters])

        def load(registers: int | None) -> CudaExecutable:
            module = self.load_module(code.binary, code.symbol, registers)
            return self.executable(module, code.symbol, size, offsets)

        return _AnyBlockSize(load)

    def allocate(self, size: int, mapped: bool) -> int:
        if mapped:
            flags = cu.CU_MEMHOSTALLOC_PORTABLE | cu.CU_MEMHOSTALLOC_DEVICEMAP
            return int(self.call(cu.cuMemHostAlloc, size, flags))
        return int(self.call(cu.cuMemAlloc, size))

    def free(self, address: int, mapped: bool) -> None:
        self.attempt(cu.cuMemFreeHost if mapped else cu.cuMemFree, address)

    def copy(self, destination: int, source: int, size: int) -> None:
        self.call(cu.cuMemcpy, destination, source, size)
        # A copy from pageable memory may return as soon as it is staged.
        self.call(cu.cuStreamSynchronize, 0)

    def locate(self, address: int) -> int | None:
        attribute = cu.CUpointer_attribute
        memory = _checked(cu.cuPointerGetAttribute, attribute.CU_POINTER_ATTRIBUTE_MEMORY_TYPE, address)
        if memory == cu.CUmemorytype.CU_MEMORYTYPE_HOST:
            return None
        return int(_checked(cu.cuPointerGetAttribute, attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, address))

    def enable_peer(self, peer: Gpu) -> bool:
        if not isinstance(peer, CudaGpu) or not _checked(
            cu.cuDeviceCanAccessPeer, self._handle, peer._handle
        ):
            return False
        (status,) = self.attempt(cu.cuCtxEnablePeerAccess, peer._context, 0)
        return not status or status == cu.CUresult.CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED

    def admit(self, peer: Gpu, address: int) -> bool:
        attribute = cu.CUpointer_attribute
        asked = [attribute.CU_POINTER_ATTRIBUTE_CONTEXT, attribute.CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE]
        context, pool = self.call(cu.cuPointerGetAttributes, len(asked), asked, address)
        access = cu.CUmemAccessDesc()
        access.location.type = cu.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
        access.location.id = self.ordinal
        access.flags = read_write = cu.CUmemAccess_flags.CU_MEM_ACCESS_FLAGS_PROT_READWRITE
        if int(pool):
            return not self.attempt(cu.cuMemPoolSetAccess, pool, [access], 1)[0]
        # Virtual memory belongs to no context.
        if int(context):
            return True
        status, flags = self.attempt(cu.cuMemGetAccess, access.location, address)
        return not status and bool(flags == read_write)

    def synchronize(self) -> None:
        *_, active = cu.cuDevicePrimaryCtxGetState(self._handle)
        if active or "_context" in vars(self):
            self.call(cu.cuCtxSynchronize)

    def capture_of(self, stream: int) -> int | None:
        # Only this call is promised not to spoil another stream's capture when it is given stream 0.
        status, capture = self.attempt(cu.cuStreamIsCapturing, stream)
        if status or capture == cu.CUstreamCaptureStatus.CU_STREAM_CAPTURE_STATUS_NONE:
            return None
        return int(self.attempt(libcuda.capture_number, stream))

    def record_event(self, stream: int) -> int:
        event = self.call(cu.cuEventCreate, cu.CUevent_flags.CU_EVENT_DISABLE_TIMING)
        self.call(cu.cuEventRecord, event, stream)
        return int(event)

    def has_happened(self, event: int) -> bool:
        return bool(self.attempt(cu.cuEventQuery, event)[0] != cu.CUresult.CUDA_ERROR_NOT_READY)

    def wait_event(self, stream: int, event: int) -> None:
        self.call(cu.cuStreamWaitEvent, stream, event, 0)

    def destroy_event(self, event: int) -> None:
        cu.cuEventDestroy(event)


class CudaExecutable(Executable):
    def __init__(self, gpu: CudaGpu, function: Any, parameter_bytes: int, offsets: Sequence[int]) -> None:
        self._gpu = gpu
        self._function = function
        self.shared_bytes = self._attribute("SHARED_SIZE_BYTES")
        self.most_threads = self._attribute("MAX_THREADS_PER_BLOCK")
        self._buffers = ParameterBuffers(offsets, parameter_bytes)

    def _attribute(self, name: str) -> int:
        attribute = getattr(cu.CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{name}")
        return int(self._gpu.call(cu.cuFuncGetAttribute, attribute, self._function))

    def _configuration(self, geometry: Geometry, stream: int) -> Any:
        if geometry.threads > self.most_threads:
            raise LaunchError(
                f"a block of {geometry.threads} threads is too large for this kernel, whose registers or "
                f"launch bounds allow {self.most_threads}"
            )
        if self.shared_bytes + geometry.shared_bytes > _DEFAULT_SHARED_BYTES:
            attribute = cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            most = self._gpu.limits.shared_bytes - self.shared_bytes
            self._gpu.call(cu.cuFuncSetAttribute, self._function, attribute, most)
        configuration = cu.CUlaunchConfig()
        configuration.gridDimX, configuration.gridDimY, configuration.gridDimZ = geometry.grid
        configuration.blockDimX, configuration.blockDimY, configuration.blockDimZ = geometry.block
        configuration.sharedMemBytes = geometry.shared_bytes
        configuration.hStream = stream
        if attributes := _launch_attributes(geometry):
            configuration.attrs, configuration.numAttrs = attributes, len(attributes)
        return configuration

    def resident_blocks(self, geometry: Geometry) -> int:
        configuration = self._configuration(geometry._replace(cooperative=False), 0)
        if geometry.clustered:
            clusters = self._gpu.call(cu.cuOccupancyMaxActiveClusters, self._function, configuration)
            return int(clusters) * math.prod(geometry.cluster)
        occupancy = cu.cuOccupancyMaxActiveBlocksPerMultiprocessor
        each = self._gpu.call(occupancy, self._function, geometry.threads, geometry.shared_bytes)
        return int(each) * self._gpu.multiprocessors

    def prepare(self, geometry: Geometry, stream: int) -> Start:
        return self.prepare_direct(geometry, stream)[0]

    def prepare_direct(self, geometry: Geometry, stream: int) -> tuple[Start, bytes]:
        configuration, launch = self._configuration(geometry, stream), cu.cuLaunchKernelEx
        function, buffers = self._function, self._buffers

        def start(parameters: bytes) -> None:
            memory, table, _ = buffer = buffers.take()
            memory[:] = parameters
            # The right context is nearly always current. If not, the driver refuses and launches nothing.
            if launch(configuration, function, table, 0)[0]:
                self._gpu.call(launch, configuration, function, table, 0)
                self._gpu.become_default()
            buffers.append(buffer)

        return start, struct.pack("PPP", _launch_address(), configuration.getPtr(), int(function))


class _AnyBlockSize(Executable):
    """A kernel for any block size. For a large block, it is assembled again with fewer registers."""

    def __init__(self, load: Callable[[int | None], CudaExecutable]) -> None:
        self._load = functools.cache(load)
        self.shared_bytes = self._load(None).shared_bytes

    def _fit(self, geometry: Geometry) -> Executable:
        return self._load(None if geometry.threads <= self._load(None).most_threads else _FEW_REGISTERS)

    def resident_blocks(self, geometry: Geometry) -> int:
        return self._fit(geometry).resident_blocks(geometry)

    def prepare(self, geometry: Geometry, stream: int) -> Start:
        return self._fit(geometry).prepare(geometry, stream)

    def prepare_direct(self, geometry: Geometry, stream: int) -> tuple[Start, bytes]:
        return self._fit(geometry).prepare_direct(geometry, stream)


@functools.cache
def _launch_address() -> int | None:
    return ctypes.cast(libcuda.library().cuLaunchKernelEx, ctypes.c_void_p).value


def _launch_attributes(geometry: Geometry) -> list[Any]:
    attributes = []
    if geometry.cooperative:
        attribute = cu.CUlaunchAttribute()
        attribute.id = cu.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_COOPERATIVE
        attribute.value.cooperative = 1
        attributes.append(attribute)
    if geometry.clustered:
        attribute = cu.CUlaunchAttribute()
        attribute.id = cu.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
        size = attribute.value.clusterDim
        size.x, size.y, size.z = geometry.cluster
        attributes.append(attribute)
    return attributes
