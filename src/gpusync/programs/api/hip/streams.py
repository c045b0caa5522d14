"""Events, and a stream's writes to memory and waits for it."""

from __future__ import annotations

import functools
import struct
from pathlib import Path

from gpusync.frontends.llvm.module import LlvmModule
from gpusync.loading.compilers.builds import including
from gpusync.loading.compilers.clang import OWN_HEADERS, HipBuild
from gpusync.loading.compilers.inlining import inlined
from gpusync.programs.api.cuda import capture, streams
from gpusync.programs.api.cuda.kernels import Configuration, issue_launch
from gpusync.programs.api.cuda.runtime import Runtime
from gpusync.programs.api.cuda.table import Int, covers
from gpusync.programs.device.streams import Event, Stream
from gpusync.programs.device.work import Box, call_name
from gpusync.programs.errors import require
from gpusync.runtime.device import Geometry

_DISABLE_SYSTEM_FENCE, _RELEASE_TO_DEVICE, _RELEASE_TO_SYSTEM = _FENCES = 1 << 29, 1 << 30, 1 << 31
_COMPARISONS = 4
_OPERATIONS: Path = OWN_HEADERS / "gpusync/stream_operations.h"


@covers("hipEventCreateWithFlags")
def create_event(runtime: Runtime, out: int, flags: int) -> None:
    """The reference says that a host does not synchronize with an event that has no system fence."""
    fences = flags & sum(_FENCES)
    require(fences in (0, *_FENCES))
    streams.create_event_with_flags(runtime, out, Int(flags % (1 << 32) - fences))
    runtime.find(runtime.process.word(out), Event).orders_host = fences != _DISABLE_SYSTEM_FENCE


@covers("hipGetStreamDeviceId")
def get_stream_gpu(runtime: Runtime, stream: Stream) -> int:
    return stream.gpu


@covers("hipStreamGetCaptureInfo")
def get_capture_info(runtime: Runtime, stream: Stream, status: int, number: int) -> None:
    capture.is_capturing(runtime, stream, status)
    if branch := runtime.device.captures.status(stream):
        runtime.put_optional(number, "Q", branch.capture.number)


@functools.cache
def _operations(arch: str) -> LlvmModule:
    bitcode, _ = HipBuild(arch).bitcode(including(_OPERATIONS), _OPERATIONS)
    return LlvmModule(inlined(bitcode), str(_OPERATIONS))


@covers("hipStreamWaitValue32 hipStreamWaitValue64 hipStreamWriteValue32 hipStreamWriteValue64")
def use_value(runtime: Runtime, stream: Stream, address: int, value: int, flags: Int, mask: int) -> None:
    """Each is a kernel of one thread, as it is in HIP's runtime."""
    name = call_name(runtime.request)
    size, is_wait = int(name[-2:]) // 8, "Wait" in name
    require(address % size == 0 and (0 <= flags < _COMPARISONS or not is_wait))
    what = "a stream waits for" if is_wait else "a stream writes"
    box = runtime.device.checked(Box(address, (size, 1, 1)), runtime.request, what, must_be_allocated=True)
    kernel = runtime.modules.own_kernel(_operations(runtime.rules.name), name, stream.gpu)
    configuration = Configuration(Geometry((1, 1, 1), (1, 1, 1)), stream)
    issue_launch(runtime, kernel, configuration, struct.pack("3Qi", box.address, value, mask, flags))
