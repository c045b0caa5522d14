"""Functions that tell a work-item where it is, and where a pointer leads."""

from __future__ import annotations

from gpusync.frontends.llvm.calls import lanes, memory, positions
from gpusync.frontends.llvm.calls.positions import POSITIONS
from gpusync.frontends.llvm.calls.table import Call
from gpusync.frontends.llvm.opencl.synchronization import GLOBAL_FLAG, LOCAL_FLAG
from gpusync.frontends.llvm.opencl.table import function
from gpusync.frontends.llvm.signatures import signature
from gpusync.frontends.llvm.values import Typed
from gpusync.frontends.threads import linear, volume
from gpusync.ir.layout import RAW
from gpusync.ir.numbers import Num
from gpusync.ir.ops import Op
from gpusync.ir.types import uint32

function(f"get_({'|'.join(POSITIONS)})", "i32")(positions.position)
function("get_local_linear_id")(positions.linear_index)
function("get_sub_group_id")(positions.wave_index)
function("get_sub_group_local_id")(lanes.lane_index)


@function("get_work_dim")
def dimensions(call: Call) -> Num:
    offset = signature(call.frame.index, call.frame.linker.kernel.name).dimensions_at
    if offset is None:
        raise call.mismatch()
    return Num(call.code, call.code.load(uint32, call.code.value(Op.PARAMETERS, RAW), offset))


@function("get_global_linear_id")
def global_rank(call: Call) -> Num:
    return linear(call.code, POSITIONS["global_id"], POSITIONS["global_size"])


def work_group_size(call: Call) -> Num:
    return volume(call.code, positions.threads)


@function("get_(?:enqueued_)?num_sub_groups")
def sub_groups(call: Call) -> Num:
    return (work_group_size(call) + (call.lanes - 1)) / call.lanes


@function("get_max_sub_group_size")
def largest_sub_group(call: Call) -> Num:
    return work_group_size(call).min(call.lanes)


@function("get_sub_group_size")
def sub_group_size(call: Call) -> Num:
    """A sub-group is a wave, and the last one may have fewer work-items."""
    return (work_group_size(call) - positions.wave_index(call) * call.lanes).min(call.lanes)


@function("__to_(global|local|private)", "ptr")
def in_space(call: Call, space: str, address: Typed) -> Num:
    is_local, is_private = (memory.is_in(call, each, address) for each in ("shared", "private"))
    is_there = {"local": is_local, "private": is_private, "global": ~(is_local | is_private)}[space]
    return is_there.pick(address.one, 0)


@function("get_fence", "ptr")
def flag_for(call: Call, address: Typed) -> Num:
    return memory.is_in(call, "shared", address).pick(call.code.constant(uint32, LOCAL_FLAG), GLOBAL_FLAG)


@function("__translate_sampler_initializer", "i32")
def sampler(call: Call, properties: Num) -> Num:
    """A sampler is accepted, so that the refusal names the image function that uses it, which users know."""
    return properties
