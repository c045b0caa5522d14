"""The GPUs, their settings and peers, and errors."""

from __future__ import annotations

import re

from gpusync.programs.api.cuda import properties
from gpusync.programs.api.cuda.codes import SUCCESS
from gpusync.programs.api.cuda.runtime import Runtime
from gpusync.programs.api.cuda.table import Int, covers
from gpusync.programs.device.work import Blocking
from gpusync.programs.errors import Error, require

_LIMITS = (1 << 10, 1 << 20, 8 << 20, 2, 2048, 64, 0)
"""The first value of each cudaLimit."""
_BUS = re.compile(r"(?:0+:)?([0-9A-Fa-f]+):0+(?:\.0)?")
_PEER_FEATURES = ("cudaDevP2PAttrAccessSupported", "cudaDevP2PAttrNativeAtomicSupported")


@covers("cudaGetDeviceCount cuDeviceGetCount")
def get_count(runtime: Runtime, out: int) -> None:
    runtime.put(out, "i", len(runtime.device.gpus.numbers))


@covers("cudaGetDevice")
def get_device(runtime: Runtime, out: int) -> None:
    runtime.put(out, "i", runtime.device.gpus.current(runtime.request.thread))


@covers("cudaChooseDevice")
def choose_device(runtime: Runtime, out: int) -> None:
    """The GPUs are all alike."""
    runtime.put(out, "i", 0)


@covers("cudaSetDevice")
def set_device(runtime: Runtime, gpu: Int) -> None:
    runtime.contexts.set_current(runtime.request.thread, runtime.contexts.primary(gpu))
    runtime.contexts.bind(runtime.request.thread)


@covers("cudaInitDevice")
def initialise_device(runtime: Runtime, gpu: Int) -> None:
    context = runtime.contexts.primary(gpu)
    context.is_active = context.serves_runtime = True


@covers("cudaDeviceGetPCIBusId cuDeviceGetPCIBusId")
def get_bus(runtime: Runtime, out: int, size: Int, gpu: Int) -> None:
    runtime.device.gpus.check(gpu)
    put_text(runtime, out, size, b"0000:%02X:00.0" % gpu)


def put_text(runtime: Runtime, out: int, size: int, text: bytes) -> None:
    """As much as fits before the closing zero."""
    require(size > 0)
    runtime.put(out, f"{min(len(text), size - 1)}sx", text)


@covers("cudaDeviceGetByPCIBusId cuDeviceGetByPCIBusId")
def get_by_bus(runtime: Runtime, out: int, text: int) -> None:
    found = _BUS.fullmatch(runtime.process.string(text)) if text else None
    require(found)
    assert found
    runtime.device.gpus.check(gpu := int(found[1], 16))
    runtime.put(out, "i", gpu)


@covers("cudaGetDeviceProperties")
def get_properties(runtime: Runtime, out: int, gpu: Int) -> None:
    runtime.memory.write(out, runtime.header.packed("cudaDeviceProp", runtime.properties(gpu)))


@covers("cudaDeviceGetAttribute")
def get_attribute(runtime: Runtime, out: int, attribute: Int, gpu: Int) -> None:
    runtime.device.gpus.check(gpu)
    name = runtime.header.name("cudaDeviceAttr", attribute)
    require(name)
    runtime.put(out, "i", properties.attribute(runtime.properties(gpu), name))


@covers("cudaDeviceCanAccessPeer cuDeviceCanAccessPeer")
def can_access_peer(runtime: Runtime, out: int, gpu: Int, peer: Int) -> None:
    runtime.put(out, "i", runtime.device.gpus.can_access(gpu, peer))


@covers("cudaDeviceEnablePeerAccess")
def enable_peer_access(runtime: Runtime, peer: Int, flags: Int) -> None:
    require(not flags)
    runtime.device.gpus.enable_peer(runtime.gpu, peer)


@covers("cudaDeviceDisablePeerAccess")
def disable_peer_access(runtime: Runtime, peer: Int) -> None:
    runtime.device.gpus.disable_peer(runtime.gpu, peer)


@covers("cudaDeviceGetP2PAttribute cuDeviceGetP2PAttribute")
def get_peer_attribute(runtime: Runtime, out: int, attribute: Int, gpu: Int, peer: Int) -> None:
    require(runtime.device.gpus.can_access(gpu, peer), Error.INVALID_GPU)
    name = runtime.header.name("cudaDeviceP2PAttr", attribute)
    require(name)
    runtime.put(out, "i", name in _PEER_FEATURES)


@covers("cudaRuntimeGetVersion cudaDriverGetVersion cuDriverGetVersion")
def get_version(runtime: Runtime, out: int) -> None:
    runtime.put(out, "i", runtime.header.version)


@covers("cudaSetDeviceFlags cuCtxSetFlags")
def set_flags(runtime: Runtime, flags: Int) -> None:
    runtime.context().flags = flags


@covers("cudaGetDeviceFlags cuCtxGetFlags")
def get_flags(runtime: Runtime, out: int) -> None:
    runtime.put(out, "i", runtime.context().flags)


def _preference(runtime: Runtime) -> tuple[int, str]:
    return runtime.gpu, runtime.request.function.rpartition("et")[2]


@covers("cudaDeviceSetCacheConfig cudaDeviceSetSharedMemConfig cuCtxSetCacheConfig cuCtxSetSharedMemConfig")
def set_preference(runtime: Runtime, value: Int) -> None:
    runtime.settings[_preference(runtime)] = value


@covers("cudaDeviceGetCacheConfig cudaDeviceGetSharedMemConfig cuCtxGetCacheConfig cuCtxGetSharedMemConfig")
def get_preference(runtime: Runtime, out: int) -> None:
    runtime.put(out, "i", runtime.settings.get(_preference(runtime), 0))


@covers("cudaDeviceSetLimit cuCtxSetLimit")
def set_limit(runtime: Runtime, limit: Int, value: int) -> None:
    require(0 <= limit < len(_LIMITS), Error.UNSUPPORTED_LIMIT)
    runtime.check_safe()
    runtime.settings[runtime.gpu, limit] = value


@covers("cudaDeviceGetLimit cuCtxGetLimit")
def get_limit(runtime: Runtime, out: int, limit: Int) -> None:
    require(0 <= limit < len(_LIMITS), Error.UNSUPPORTED_LIMIT)
    runtime.put(out, "Q", runtime.settings.get((runtime.gpu, limit), _LIMITS[limit]))


@covers(
    "cudaProfilerStart cudaProfilerStop cudaCtxResetPersistingL2Cache cuProfilerStart cuProfilerStop "
    "cuCtxResetPersistingL2Cache cuLogsRegisterCallback cuLogsUnregisterCallback cudaLogsRegisterCallback "
    "cudaLogsUnregisterCallback"
)
def do_nothing(runtime: Runtime) -> None:
    pass


@covers("cudaDeviceSynchronize cudaThreadSynchronize cuCtxSynchronize")
def synchronize(runtime: Runtime) -> Blocking[None]:
    return runtime.device.synchronize(runtime.gpu)


@covers("cudaDeviceReset")
def reset(runtime: Runtime) -> Blocking[None]:
    gpu = runtime.device.gpus.current(runtime.request.thread)
    return runtime.destroy_context(runtime.contexts.primary(gpu))


@covers("cudaPeekAtLastError")
def peek_at_last_error(runtime: Runtime) -> int:
    runtime.rejections.read(runtime.request.thread, number := runtime.number(runtime.thread.last_error))
    return number


@covers("cudaGetLastError")
def get_last_error(runtime: Runtime) -> int:
    code, runtime.thread.last_error = peek_at_last_error(runtime), SUCCESS
    return code


@covers("cudaGetErrorName")
def get_error_name(runtime: Runtime, code: Int) -> int:
    return runtime.process.constant(runtime.error_name(code) or "unrecognized error code")


@covers("cudaGetErrorString")
def get_error_string(runtime: Runtime, code: Int) -> int:
    return runtime.process.constant(runtime.explanation(code))
