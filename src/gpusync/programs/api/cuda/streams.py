"""Streams, events and host functions."""

from __future__ import annotations

from gpusync.programs.api.cuda.codes import NOT_READY
from gpusync.programs.api.cuda.runtime import Runtime
from gpusync.programs.api.cuda.table import Int, covers
from gpusync.programs.device.streams import Event, Stream
from gpusync.programs.device.work import Blocking, HostCall
from gpusync.programs.errors import require

_NON_BLOCKING = 1
_BLOCKING_SYNC, _DISABLE_TIMING, _INTERPROCESS = 1, 2, 4
_EXTERNAL = 1


@covers("cudaStreamCreate")
def create_stream(runtime: Runtime, out: int) -> None:
    create_with_flags(runtime, out, Int(0))


@covers("cudaStreamCreateWithFlags cuStreamCreate")
def create_with_flags(runtime: Runtime, out: int, flags: Int) -> None:
    create_with_priority(runtime, out, flags, Int(0))


@covers("cudaStreamCreateWithPriority cuStreamCreateWithPriority")
def create_with_priority(runtime: Runtime, out: int, flags: Int, priority: Int) -> None:
    require(flags in (0, _NON_BLOCKING))
    clamped = max(runtime.GREATEST_PRIORITY, min(priority, runtime.LEAST_PRIORITY))
    runtime.hand_out(out, runtime.new_stream(not flags, clamped))


@covers("cudaDeviceGetStreamPriorityRange cuCtxGetStreamPriorityRange")
def priority_range(runtime: Runtime, least: int, greatest: int) -> None:
    runtime.put_optional(least, "i", runtime.LEAST_PRIORITY)
    runtime.put_optional(greatest, "i", runtime.GREATEST_PRIORITY)


@covers("cudaStreamGetFlags cuStreamGetFlags")
def get_flags(runtime: Runtime, stream: Stream, out: int) -> None:
    runtime.device.captures.check_uncaptured(stream)
    runtime.put(out, "i", 0 if stream.is_blocking else _NON_BLOCKING)


@covers("cudaStreamGetPriority cuStreamGetPriority")
def get_priority(runtime: Runtime, stream: Stream, out: int) -> None:
    runtime.device.captures.check_usable(stream)
    runtime.put(out, "i", stream.priority)


@covers("cudaStreamGetDevice cuStreamGetDevice")
def get_device(runtime: Runtime, stream: Stream, out: int) -> None:
    runtime.device.captures.check_uncaptured(stream)
    runtime.put(out, "i", stream.gpu)


@covers("cudaStreamGetId cuStreamGetId")
def get_id(runtime: Runtime, stream: Stream, out: int) -> None:
    runtime.put(out, "Q", id(stream))


@covers("cudaStreamSetAttribute cuStreamSetAttribute")
def set_attribute(runtime: Runtime, stream: Stream) -> None:
    """Stream attributes are only hints, and are ignored."""


@covers("cudaStreamDestroy cuStreamDestroy")
def destroy_stream(runtime: Runtime, handle: int) -> None:
    runtime.device.destroy_stream(runtime.destroy(handle, Stream), runtime.request)


def _answer(runtime: Runtime, is_ready: bool) -> int | None:
    """The result of a query. Success orders the host as a wait does; "not ready" is not kept as an error."""
    if not is_ready:
        return runtime.number(NOT_READY)
    runtime.flush()
    runtime.raise_failure()
    return None


@covers("cudaStreamSynchronize cuStreamSynchronize")
def synchronize_stream(runtime: Runtime, stream: Stream) -> Blocking[None]:
    return runtime.device.synchronize_stream(stream, runtime.request)


@covers("cudaStreamQuery cuStreamQuery")
def query_stream(runtime: Runtime, stream: Stream) -> int | None:
    return _answer(runtime, runtime.device.query_stream(stream, runtime.request.thread))


@covers("cudaStreamWaitEvent cuStreamWaitEvent")
def wait_for_event(runtime: Runtime, stream: Stream, event: Event, flags: Int) -> None:
    require(flags in (0, _EXTERNAL))
    runtime.device.wait_for(event, stream, runtime.request, is_external=bool(flags))


@covers("cudaLaunchHostFunc cuLaunchHostFunc")
def launch_host_function(runtime: Runtime, stream: Stream, function: int, data: int) -> None:
    require(function)
    runtime.device.issue(stream, HostCall(function, (data,)), runtime.request)


@covers("cudaStreamAddCallback cuStreamAddCallback")
def add_callback(runtime: Runtime, handle: int, function: int, data: int) -> None:
    stream = runtime.stream(handle)
    require(function)
    runtime.device.captures.check_uncaptured(stream)
    runtime.device.issue(stream, HostCall(function, (handle, 0, data)), runtime.request)


@covers("cudaEventCreate")
def create_event(runtime: Runtime, out: int) -> None:
    create_event_with_flags(runtime, out, Int(0))


@covers("cudaEventCreateWithFlags cuEventCreate")
def create_event_with_flags(runtime: Runtime, out: int, flags: Int) -> None:
    require(not flags & ~(_BLOCKING_SYNC | _DISABLE_TIMING | _INTERPROCESS))
    require(flags & _DISABLE_TIMING or not flags & _INTERPROCESS)
    runtime.hand_out(out, Event(runtime.gpu, is_timed=not flags & _DISABLE_TIMING))


@covers("cudaEventDestroy cuEventDestroy")
def destroy_event(runtime: Runtime, handle: int) -> None:
    runtime.destroy(handle, Event)


@covers("cudaEventRecord cuEventRecord")
def record_event(runtime: Runtime, event: Event, stream: Stream) -> None:
    runtime.device.record(event, stream, runtime.request)


@covers("cudaEventRecordWithFlags cuEventRecordWithFlags")
def record_event_with_flags(runtime: Runtime, event: Event, stream: Stream, flags: Int) -> None:
    require(flags in (0, _EXTERNAL))
    runtime.device.record(event, stream, runtime.request, is_external=bool(flags))


@covers("cudaEventSynchronize cuEventSynchronize")
def synchronize_event(runtime: Runtime, event: Event) -> Blocking[None]:
    return runtime.device.synchronize_event(event, runtime.request.thread)


@covers("cudaEventQuery cuEventQuery")
def query_event(runtime: Runtime, event: Event) -> int | None:
    return _answer(runtime, runtime.device.query_event(event, runtime.request.thread))


@covers("cudaEventElapsedTime cuEventElapsedTime")
def elapsed_time(runtime: Runtime, out: int, start: Event, end: Event) -> int | None:
    seconds = runtime.device.elapsed_seconds(start, end, runtime.request.thread)
    if seconds is not None:
        runtime.put(out, "f", 1000 * seconds)
    return _answer(runtime, seconds is not None)
