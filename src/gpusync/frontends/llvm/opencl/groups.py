"""The functions in which the work-items of a sub-group or a work-group exchange values.

They order none of the program's accesses. A sub-group is a wave.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import NamedTuple

from gpusync.frontends.llvm.calls import positions
from gpusync.frontends.llvm.calls.lanes import active_lanes, any_or_all, ballot, first_lane, from_lane
from gpusync.frontends.llvm.calls.table import Call
from gpusync.frontends.llvm.opencl import synchronization
from gpusync.frontends.llvm.opencl.table import demangled, function, numbers_of
from gpusync.frontends.llvm.opencl.work_items import sub_group_size, sub_groups
from gpusync.frontends.llvm.types import I32, I64, Kind, integer, vector
from gpusync.frontends.llvm.values import Typed
from gpusync.frontends.threads import lane
from gpusync.ir.attributes import Axis, FailureKind
from gpusync.ir.numbers import Num, join
from gpusync.ir.ops import Op
from gpusync.ir.program import WORK_GROUP_SCRATCH, Value, Variable
from gpusync.ir.types import Scalar, Space, int64, uint32, uint64


class _Operation(NamedTuple):
    combine: Callable[[Num, Num], Num]
    identity: Callable[[Scalar], float]


_OPERATIONS = {
    "add": _Operation(operator.add, lambda type_: 0),
    "mul": _Operation(operator.mul, lambda type_: 1),
    "min": _Operation(Num.min, lambda type_: math.inf if type_.is_float else type_.max),
    "max": _Operation(Num.max, lambda type_: -math.inf if type_.is_float else type_.min),
    "and": _Operation(operator.and_, lambda type_: -1),
    "or": _Operation(operator.or_, lambda type_: 0),
    "xor": _Operation(operator.xor, lambda type_: 0),
}
_OPERATIONS |= {"logical_and": _OPERATIONS["mul"], "logical_or": _OPERATIONS["or"]}
_OPERATIONS["logical_xor"] = _OPERATIONS["xor"]
_COLLECTIVE = f"(reduce|scan_inclusive|scan_exclusive)_({'|'.join(_OPERATIONS)})"
_NO_LANE = 64
_SCRATCH = Variable(WORK_GROUP_SCRATCH, Space.SHARED, 32 * 8, 8)
"""It holds one number for each sub-group."""
_BALLOT = vector(4, I32)


def _operand(call: Call, name: str, value: Typed) -> Num:
    if value.type.kind is not Kind.INTEGER and (name.endswith(("and", "or")) or value.type.length > 1):
        raise call.mismatch()
    (number,) = numbers_of(call, value)
    return number.ne(0).to(number.type) if name.startswith("logical") else number


def _from_lane(number: Num, source: Num) -> Num:
    return from_lane(Typed(integer(number.type.bits), [number.unsigned]), source).one.view(number.type)


def _highest(lanes: Num) -> Num:
    return lanes.eq(0).pick(_NO_LANE, 63 - lanes.apply(Op.LEADING_ZEROS)).to(uint32)


def _lanes_below(limit: Num) -> Num:
    ones = limit.code.constant(uint64, -1)
    return (limit < 64).pick(~(ones << (limit & 63)), ones)


def _scan(call: Call, name: str, number: Num, members: Num) -> dict[str, Callable[[], Num]]:
    """Scan over any set of lanes by pointer jumping. Gives a function for each kind of result."""
    combine, identity = _OPERATIONS[name]
    mine = lane(call.code)
    link = previous = _highest(members & _lanes_below(mine))
    for _ in range(call.lanes.bit_length() - 1):
        is_linked = link.ne(_NO_LANE)
        source = is_linked.pick(link, mine)
        number = is_linked.pick(combine(_from_lane(number, source), number), number)
        link = _from_lane(link, source)
    return {
        "scan_inclusive": lambda: number,
        "scan_exclusive": lambda: previous.eq(_NO_LANE).pick(
            identity(number.type), _from_lane(number, previous.min(mine))
        ),
        "reduce": lambda: _from_lane(number, _highest(members)),
    }


def _require_whole_sub_group(call: Call) -> None:
    """The specification asks this of all but the functions of the non-uniform extensions."""
    absent = _lanes_below(sub_group_size(call)) & ~active_lanes(call.code)
    with call.code.when(absent.ne(0).value):
        message = f"work-item {{}} of the sub-group does not come to `{demangled(call.name).name}`"
        call.code.fail(FailureKind.MASK, message, absent.apply(Op.TRAILING_ZEROS))


@function("sub_group_barrier", "i32 ...")
def barrier(call: Call, flags: Num, *scope: Typed) -> None:
    _require_whole_sub_group(call)
    synchronization.sub_group_barrier(call, flags, *scope)


@function(f"sub_group_(non_uniform_)?{_COLLECTIVE}", "any")
def sub_group_collective(call: Call, non_uniform: str | None, kind: str, name: str, value: Typed) -> Num:
    if not non_uniform:
        _require_whole_sub_group(call)
    return _scan(call, name, _operand(call, name, value), active_lanes(call.code))[kind]()


@function(f"sub_group_clustered_reduce_({'|'.join(_OPERATIONS)})", "any i32")
def reduce_cluster(call: Call, name: str, value: Typed, size: Num) -> Num:
    cluster = _lanes_below(size.max(1)) << (lane(call.code) & -size.max(1))
    return _scan(call, name, _operand(call, name, value), active_lanes(call.code) & cluster)["reduce"]()


@function("sub_group_(non_uniform_)?(any|all)", "i32")
def vote(call: Call, non_uniform: str | None, name: str, truth: Num) -> Num:
    if not non_uniform:
        _require_whole_sub_group(call)
    return any_or_all(call, name, truth)


@function("sub_group_non_uniform_all_equal", "any")
def all_equal(call: Call, value: Typed) -> Num:
    own, first = (_operand(call, "", each) for each in (value, first_lane(call, value)))
    return ballot(own.ne(first)).eq(0)


@function("sub_group_elect")
def elect(call: Call) -> Num:
    return (active_lanes(call.code) & _lanes_below(lane(call.code))).eq(0)


function("sub_group_broadcast_first", "any")(first_lane)


@function("sub_group_(broadcast|non_uniform_broadcast|shuffle(?:_xor|_up|_down)?)", "any i32")
def shuffle(call: Call, name: str, value: Typed, number: Num) -> Typed:
    if name == "broadcast":
        _require_whole_sub_group(call)
    mine = lane(call.code)
    sources = {"shuffle_xor": mine ^ number, "shuffle_up": mine - number, "shuffle_down": mine + number}
    return from_lane(value, sources.get(name, number) & call.lanes - 1)


@function("sub_group_rotate", "any i32")
@function("sub_group_clustered_rotate", "any i32 i32")
def rotate(call: Call, value: Typed, distance: Num, size: Num | None = None) -> Typed:
    mine = lane(call.code)
    size = size or mine.like(call.lanes)
    return from_lane(value, (mine & -size | mine + distance & size - 1) & call.lanes - 1)


def _as_ballot(mask: Num) -> list[Num]:
    return [*mask.split(uint32), *[mask.code.constant(uint32, 0)] * 2]


@function("sub_group_ballot", "i32")
def sub_group_ballot(call: Call, truth: Num) -> list[Num]:
    return _as_ballot(ballot(truth.ne(0)))


def _relative_lanes(call: Call, relation: str) -> Num:
    lower, up_to = (_lanes_below(lane(call.code) + more) for more in (0, 1))
    masks = {"eq": up_to ^ lower, "lt": lower, "le": up_to, "gt": ~up_to, "ge": ~lower}
    return masks[relation] & _lanes_below(sub_group_size(call))


@function("get_sub_group_(eq|lt|le|gt|ge)_mask")
def relative_mask(call: Call, relation: str) -> list[Num]:
    return _as_ballot(_relative_lanes(call, relation))


def _mask_of(call: Call, value: Typed) -> Num:
    if value.type is not _BALLOT:
        raise call.mismatch()
    return join(value.parts[:2]) & _lanes_below(sub_group_size(call))


@function("sub_group_inverse_ballot", "any")
@function("sub_group_ballot_bit_extract", "any i32")
def bit_of_ballot(call: Call, value: Typed, index: Num | None = None) -> Num:
    return _mask_of(call, value) >> ((index or lane(call.code)) & 63) & 1


@function("sub_group_ballot_(bit_count|inclusive_scan|exclusive_scan|find_lsb|find_msb)", "any")
def count_ballot(call: Call, name: str, value: Typed) -> Num:
    mask = _mask_of(call, value)
    if name.startswith("find"):
        return _highest(mask) if name == "find_msb" else mask.apply(Op.TRAILING_ZEROS)
    if name != "bit_count":
        mask &= _relative_lanes(call, "le" if name == "inclusive_scan" else "lt")
    return mask.apply(Op.POPCOUNT)


def _slot(index: Num) -> Value:
    code = index.code
    return code.offset(code.address_of(_SCRATCH), (index.to(int64) * 8).value)


@function(f"work_group_{_COLLECTIVE}", "any")
def work_group_collective(call: Call, kind: str, name: str, value: Typed) -> Num:
    code, (combine, identity), number = call.code, _OPERATIONS[name], _operand(call, name, value)
    own, wave = _scan(call, name, number, active_lanes(code)), positions.wave_index(call)
    within = own[kind]() if kind != "reduce" else None
    with code.when(lane(code).eq(_highest(active_lanes(code))).value):
        code.store(_slot(wave), own["scan_inclusive"]().value)
    synchronization.meet(code, None)
    total = code.variable(number.like(identity(number.type)))
    with code.count(wave.like(0), wave if within else sub_groups(call)) as each:
        total.assign(combine(total, Num(code, code.load(number.type, _slot(each)))))
    synchronization.meet(code, None)
    return combine(total, within) if within else total


@function("work_group_(any|all)", "i32")
def work_group_vote(call: Call, name: str, truth: Num) -> Num:
    operation = "logical_or" if name == "any" else "logical_and"
    return work_group_collective(call, "reduce", operation, Typed(I32, [truth]))


@function("work_group_broadcast", "any any ...")
def work_group_broadcast(call: Call, value: Typed, *source: Typed) -> Num:
    code, number = call.code, _operand(call, "", value)
    if len(source) > len(Axis) or any(each.type is not I64 for each in source):
        raise call.mismatch()
    rank, size = code.constant(uint64, 0), code.constant(uint64, 1)
    for axis, index in zip(Axis, source, strict=False):
        length = positions.threads(code, axis)
        code.require(index.one < length, "the work-group has no work-item {} to broadcast from", index.one)
        rank, size = rank + index.one * size, size * length
    slot = _slot(rank.like(0))
    with code.when(positions.thread_rank(code).eq(rank).value):
        code.store(slot, number.value)
    synchronization.meet(code, None)
    result = Num(code, code.load(number.type, slot))
    synchronization.meet(code, None)
    return result
