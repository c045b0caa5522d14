"""The two calls around each operator that the program computes on the CPU."""

from __future__ import annotations

import marshal

from gpusync.programs.api.cuda.runtime import Runtime
from gpusync.programs.api.cuda.table import Int, covers
from gpusync.programs.device.execution.footprints import Strided
from gpusync.programs.device.operators import Operand
from gpusync.programs.device.streams import Stream
from gpusync.programs.device.work import Blocking
from gpusync.programs.process.protocol import Access


def _read(runtime: Runtime, address: int, size: int) -> tuple[str, list[Operand]]:
    """Read a marshalled name and its operands, each an `Access` followed by the fields of `Strided`."""
    name, operands = marshal.loads(runtime.process.read(address, size))
    return name, [Operand(Access(access), Strided(*fields)) for access, *fields in operands]


@covers("gpusyncBeginOperator")
def begin(runtime: Runtime, stream: Stream, address: int, size: int, is_quiescent: int) -> Blocking[None]:
    """Both calls set `is_quiescent` to whether the host has waited for all work."""
    yield from runtime.operators.begin(stream, _read(runtime, address, size)[1], runtime.request)
    runtime.flush()
    runtime.raise_failure()
    runtime.put(is_quiescent, "i", runtime.queue.is_quiescent)


@covers("gpusyncEndOperator")
def end(
    runtime: Runtime, stream: Stream, address: int, size: int, is_quiescent: int, waits: Int
) -> Blocking[None]:
    """An operator `waits` for its stream if it hands the host a value or a size."""
    name, operands = _read(runtime, address, size)
    runtime.operators.end(name, stream, operands, runtime.request)
    if waits:
        yield from runtime.device.synchronize_stream(stream, runtime.request)
        runtime.put(is_quiescent, "i", runtime.queue.is_quiescent)
