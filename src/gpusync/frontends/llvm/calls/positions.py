"""Functions that tell a thread where it is in its launch, and the time."""

from __future__ import annotations

from gpusync.frontends import threads as ids
from gpusync.frontends.llvm import accesses
from gpusync.frontends.llvm.calls.table import Call, builtin
from gpusync.frontends.llvm.types import I8, array
from gpusync.frontends.threads import Axes, linear
from gpusync.ir.attributes import Axis
from gpusync.ir.numbers import Code, Num
from gpusync.ir.ops import Op
from gpusync.ir.types import uint16, uint32, uint64


def _as_size_t(position: Axes) -> Axes:
    return lambda code, axis: position(code, axis).to(uint64)


thread, threads, block, blocks = map(_as_size_t, (ids.thread, ids.threads, ids.block, ids.blocks))
POSITIONS: dict[str, Axes] = {
    "local_id": thread,
    "local_size": threads,
    "enqueued_local_size": threads,
    "group_id": block,
    "num_groups": blocks,
    "global_id": lambda code, axis: block(code, axis) * threads(code, axis) + thread(code, axis),
    "global_size": lambda code, axis: blocks(code, axis) * threads(code, axis),
    "global_offset": lambda code, axis: code.constant(uint64, 0),
}
"""The positions and sizes by OpenCL's names, which AMD's library also uses."""


@builtin(f"__ockl_get_({'|'.join(POSITIONS)})", "i32")
def position(call: Call, name: str, axis: Num) -> Num:
    """Past the third axis, a size is 1 and an index is 0."""
    result = call.code.constant(uint64, name.endswith(("size", "groups")))
    for each in Axis:
        if axis.constant in (None, each.value):
            result = axis.eq(each.value).pick(POSITIONS[name](call.code, each), result)
    return result


@builtin("llvm.amdgcn.work(item|group).id.([xyz])")
def index(call: Call, kind: str, axis: str) -> Num:
    return (thread if kind == "item" else block)(call.code, Axis[axis.upper()])


def thread_rank(code: Code) -> Num:
    return linear(code, thread, threads)


@builtin("__ockl_get_local_linear_id")
def linear_index(call: Call) -> Num:
    return thread_rank(call.code)


@builtin("llvm.amdgcn.wave.id")
def wave_index(call: Call) -> Num:
    return thread_rank(call.code) / call.lanes


@builtin("llvm.amdgcn.wavefrontsize")
def wave_size(call: Call) -> Num:
    return call.code.constant(uint32, call.lanes)


def _packet(code: Code, name: str, size: int, fields: dict[int, Num]) -> Num:
    """A structure that the runtime fills in, with these fields at their offsets and zeros elsewhere."""
    address = accesses.allocate(code, name, array(size, I8), 16)
    accesses.fill(address, code.constant(I8.held, 0), code.constant(uint64, size), 16)
    accesses.store_fields(address, fields.items())
    return address.one


@builtin("llvm.amdgcn.dispatch.ptr")
def dispatch_packet(call: Call) -> Num:
    """HSA's `hsa_kernel_dispatch_packet_t`."""
    code = call.code
    fields = {4 + 2 * axis.value: threads(code, axis).to(uint16) for axis in Axis}
    fields |= {12 + 4 * axis.value: POSITIONS["global_size"](code, axis).to(uint32) for axis in Axis}
    return _packet(code, "dispatch_packet", 64, fields)


@builtin("llvm.amdgcn.implicitarg.ptr")
def hidden_arguments(call: Call) -> Num:
    """AMDGPUUsage, "Kernel Argument Metadata" of code object version 5."""
    code = call.code
    fields = {4 * axis.value: blocks(code, axis).to(uint32) for axis in Axis}
    fields |= {12 + 2 * axis.value: threads(code, axis).to(uint16) for axis in Axis}
    return _packet(code, "hidden_arguments", 64, fields)


@builtin("llvm.readcyclecounter|llvm.amdgcn.s.memtime|__ockl_cyclectr_u64")
def cycles(call: Call) -> Num:
    return call.code.compute(Op.CLOCK, uint64)


@builtin("llvm.readsteadycounter|llvm.amdgcn.s.memrealtime|__ockl_steadyctr_u64")
def steady_time(call: Call) -> Num:
    """The steady counter counts ticks of 10 ns."""
    return call.code.compute(Op.TIMER, uint64) / 10


@builtin("llvm.amdgcn.s.sleep(?:.var)?", "i32")
def sleep(call: Call, periods: Num) -> None:
    """A period is 64 cycles, or about 32 ns."""
    call.code.do(Op.SLEEP, (periods & 127) * 32)
