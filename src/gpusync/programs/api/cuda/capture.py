"""Begin, end and ask about stream capture."""

from __future__ import annotations

import struct

from gpusync.programs.api.cuda.runtime import Runtime
from gpusync.programs.api.cuda.table import Int, covers
from gpusync.programs.device.capture import Mode
from gpusync.programs.device.streams import Stream
from gpusync.programs.errors import require

_MODES = (Mode.GLOBAL, Mode.THREAD_LOCAL, Mode.RELAXED)
_NONE, _ACTIVE, _INVALIDATED = range(3)


@covers("cudaStreamBeginCapture cuStreamBeginCapture")
def begin_capture(runtime: Runtime, stream: Stream, mode: Int) -> None:
    require(0 <= mode < len(_MODES))
    runtime.device.captures.begin(stream, _MODES[mode], runtime.request.thread)


@covers("cudaStreamEndCapture cuStreamEndCapture")
def end_capture(runtime: Runtime, stream: Stream, out: int) -> None:
    if out:
        runtime.put(out, "Q", 0)
    graph = runtime.device.captures.end(stream, runtime.request.thread)
    if out:
        runtime.hand_out(out, graph)


@covers("cudaThreadExchangeStreamCaptureMode cuThreadExchangeStreamCaptureMode")
def exchange_mode(runtime: Runtime, address: int) -> None:
    """The runtime accepts any number, and one that is not a mode counts as the default."""
    require(address)
    (mode,), modes = runtime.process.unpack("I", address), runtime.device.captures.modes
    runtime.put(address, "i", _MODES.index(modes[runtime.request.thread]))
    modes[runtime.request.thread] = _MODES[mode] if mode < len(_MODES) else Mode.GLOBAL


@covers("cudaStreamIsCapturing cuStreamIsCapturing")
def is_capturing(runtime: Runtime, stream: Stream, out: int) -> None:
    if branch := runtime.device.captures.status(stream):
        runtime.put(out, "i", _ACTIVE if branch.capture.is_active else _INVALIDATED)
    else:
        runtime.put(out, "i", _NONE)


@covers("cudaStreamGetCaptureInfo cuStreamGetCaptureInfo_v2 cuStreamGetCaptureInfo_v3")
def get_capture_info(
    runtime: Runtime, stream: Stream, status: int, number: int, graph: int, nodes: int
) -> None:
    is_capturing(runtime, stream, status)
    branch = runtime.device.captures.status(stream)
    if not branch or not branch.capture.is_active:
        return
    is_newest = runtime.header.version >= 13000 and not runtime.is_driver_call
    has_edges = is_newest or "_v3" in runtime.request.function
    edges, count = runtime.request.words[5:7] if has_edges else (0, runtime.request.words[5])
    handles = [runtime.handle(node) for node in branch.latest]
    scalars = (
        (number, branch.capture.number),
        (graph, runtime.handle(branch.capture.graph)),
        (count, len(handles)),
    )
    for out, value in scalars:
        if out:
            runtime.put(out, "Q", value)
    # An edge's data is eight bytes, which are zero for an ordinary dependency.
    for out, words in ((nodes, handles), (edges, [0] * len(handles))):
        if out:
            array = runtime.process.call("malloc", 8 * len(words))
            runtime.process.write(array, struct.pack(f"{len(words)}Q", *words))
            runtime.put(out, "Q", array)
