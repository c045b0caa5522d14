"""Make, select and end contexts."""

from __future__ import annotations

from gpusync.programs.api.cuda.contexts import Context
from gpusync.programs.api.cuda.devices import disable_peer_access, enable_peer_access
from gpusync.programs.api.cuda.runtime import Runtime
from gpusync.programs.api.cuda.table import Int, covers
from gpusync.programs.device.streams import Stream
from gpusync.programs.device.work import Blocking
from gpusync.programs.errors import Error, require

_FLAGS = 0xFF
_API_VERSION = 3020


@covers("cuDevicePrimaryCtxRetain")
def retain_primary(runtime: Runtime, out: int, gpu: Int) -> None:
    context = runtime.contexts.primary(gpu)
    runtime.hand_out(out, context)
    context.retains, context.is_active = context.retains + 1, True


@covers("cuDevicePrimaryCtxRelease")
def release_primary(runtime: Runtime, gpu: Int) -> Blocking[None]:
    context = runtime.contexts.primary(gpu)
    require(context.retains or context.serves_runtime, Error.INVALID_CONTEXT)
    context.retains = max(0, context.retains - 1)
    if not context.retains and not context.serves_runtime:
        yield from runtime.destroy_context(context)


@covers("cuDevicePrimaryCtxReset")
def reset_primary(runtime: Runtime, gpu: Int) -> Blocking[None]:
    return runtime.destroy_context(runtime.contexts.primary(gpu))


@covers("cuDevicePrimaryCtxSetFlags")
def set_primary_flags(runtime: Runtime, gpu: Int, flags: Int) -> None:
    require(not flags & ~_FLAGS)
    runtime.contexts.primary(gpu).flags = flags


@covers("cuDevicePrimaryCtxGetState")
def get_primary_state(runtime: Runtime, gpu: Int, flags: int, is_active: int) -> None:
    context = runtime.contexts.primary(gpu)
    runtime.put(flags, "i", context.flags)
    runtime.put(is_active, "i", context.is_active)


@covers("cuCtxCreate")
def create(runtime: Runtime, out: int, flags: Int, gpu: Int) -> None:
    runtime.device.gpus.check(gpu)
    require(not flags & ~_FLAGS)
    runtime.hand_out(out, context := Context(gpu, flags))
    runtime.contexts.push(runtime.request.thread, context)


@covers("cuCtxCreate_v3")
def create_with_affinity(runtime: Runtime, out: int, _: int, count: Int, flags: Int, gpu: Int) -> None:
    if count:
        raise runtime.not_covered("gives a context part of a GPU")
    create(runtime, out, flags, gpu)


@covers("cuCtxCreate_v4")
def create_with_parameters(runtime: Runtime, out: int, parameters: int, flags: Int, gpu: Int) -> None:
    affinities, count = runtime.process.unpack("Qi", parameters) if parameters else (0, 0)
    create_with_affinity(runtime, out, affinities, count, flags, gpu)


@covers("cuCtxDestroy cuCtxDetach")
def destroy(runtime: Runtime, handle: int) -> Blocking[None]:
    require(handle)
    context = runtime.find(handle, Context, Error.INVALID_CONTEXT)
    require(context.is_active and context is not runtime.contexts.primary(context.gpu), Error.INVALID_CONTEXT)
    yield from runtime.destroy_context(context)
    if runtime.contexts.top(runtime.request.thread) is context:
        runtime.contexts.pop(runtime.request.thread)


@covers("cuCtxPushCurrent")
def push(runtime: Runtime, handle: int) -> None:
    require(handle)
    runtime.contexts.push(runtime.request.thread, runtime.find(handle, Context, Error.INVALID_CONTEXT))


@covers("cuCtxPopCurrent")
def pop(runtime: Runtime, out: int) -> None:
    context = runtime.contexts.pop(runtime.request.thread)
    require(context, Error.INVALID_CONTEXT)
    runtime.put_optional(out, "Q", runtime.handle(context))


@covers("cuCtxSetCurrent")
def set_current(runtime: Runtime, handle: int) -> None:
    context = runtime.find(handle, Context, Error.INVALID_CONTEXT) if handle else None
    runtime.contexts.set_current(runtime.request.thread, context)


@covers("cuCtxGetCurrent")
def get_current(runtime: Runtime, out: int) -> None:
    context = runtime.contexts.top(runtime.request.thread)
    runtime.put(out, "Q", runtime.handle(context) if context else 0)


def _named(runtime: Runtime, handle: int) -> Context:
    """Null stands for the current context."""
    context = runtime.contexts.top(runtime.request.thread)
    if handle or not context:
        context = runtime.find(handle, Context, Error.INVALID_CONTEXT)
    require(context.is_active, Error.CONTEXT_DESTROYED)
    return context


@covers("cuCtxGetDevice")
def get_current_device(runtime: Runtime, out: int) -> None:
    get_device(runtime, out, 0)


@covers("cuCtxGetDevice_v2")
def get_device(runtime: Runtime, out: int, handle: int) -> None:
    runtime.put(out, "i", _named(runtime, handle).gpu)


@covers("cuCtxGetId")
def get_id(runtime: Runtime, handle: int, out: int) -> None:
    runtime.hand_out(out, _named(runtime, handle))


@covers("cuCtxGetApiVersion")
def get_api_version(runtime: Runtime, handle: int, out: int) -> None:
    _named(runtime, handle)
    runtime.put(out, "i", _API_VERSION)


@covers("cuCtxSynchronize_v2")
def synchronize(runtime: Runtime, handle: int) -> Blocking[None]:
    return runtime.device.synchronize(runtime.contexts.use(_named(runtime, handle), runtime.request).gpu)


@covers("cuCtxEnablePeerAccess")
def enable_peer(runtime: Runtime, peer: Context, flags: Int) -> None:
    enable_peer_access(runtime, Int(peer.gpu), flags)


@covers("cuCtxDisablePeerAccess")
def disable_peer(runtime: Runtime, peer: Context) -> None:
    disable_peer_access(runtime, Int(peer.gpu))


@covers("cuStreamGetCtx")
def get_stream_context(runtime: Runtime, stream: Stream, out: int) -> None:
    runtime.hand_out(out, runtime.context_of(stream))


@covers("cuStreamGetCtx_v2")
def get_stream_contexts(runtime: Runtime, stream: Stream, out: int, green: int) -> None:
    runtime.put_optional(out, "Q", runtime.handle(runtime.context_of(stream)))
    runtime.put_optional(green, "Q", 0)
