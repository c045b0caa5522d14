"""HIP's `*_sync` functions, modelled by name so that a bad mask is explained and does not just trap."""

from __future__ import annotations

from gpusync.frontends.llvm import accesses
from gpusync.frontends.llvm.calls.lanes import active_lanes, from_lane, reduced
from gpusync.frontends.llvm.calls.synchronization import synchronize_wave
from gpusync.frontends.llvm.calls.table import Call, builtin
from gpusync.frontends.llvm.types import I32
from gpusync.frontends.llvm.values import Typed, leaf_bits
from gpusync.frontends.threads import lane
from gpusync.ir.attributes import FailureKind, Reduction
from gpusync.ir.layout import RAW
from gpusync.ir.numbers import Num
from gpusync.ir.ops import Op
from gpusync.ir.types import bool_, uint32, uint64

_NUMBER = "[ijlmxyfd]"
"""The mangled names of the types of 32 and 64 bits. For any other, HIP's own code is checked."""


def _members(call: Call, mask: Num) -> Num:
    """The active lanes of the mask. HIP traps if it names any other, unless NDEBUG is defined."""
    code, mask = call.code, mask & (1 << call.lanes) - 1
    active = active_lanes(code)
    own = call.frame.index.functions.get(call.name)
    if own and any("@llvm.trap" in line.text for line in own.body):
        # A lane that is missing from its own mask is the clearer fault, and the operation reports it.
        absent = mask & ~active
        with code.when((absent.ne(0) & (mask >> lane(code) & 1).ne(0)).value):
            message = "the mask {} names lane {}, which is not active here, so HIP traps"
            shown = code.convert(mask.value, RAW), absent.apply(Op.TRAILING_ZEROS)
            code.do(Op.FAIL, *shown, attribute=FailureKind.MASK, text=tuple(message.split("{}")))
    return mask & active


@builtin(r"_Z13__ballot_syncI\wEyT_i", "i64 i32")
def vote(call: Call, mask: Num, truth: Num) -> Num:
    return call.code.compute(Op.BALLOT, uint64, _members(call, mask), truth.ne(0))


@builtin(r"_Z10__syncwarpI\wEvT_", "i64")
def synchronize(call: Call, mask: Num) -> None:
    call.code.compute(Op.BALLOT, uint64, _members(call, mask), call.code.constant(bool_, True))
    synchronize_wave(call)


@builtin(rf"_Z\d+__shfl(|_up|_down|_xor)_syncI\w{_NUMBER}E\w+", "i64 any i32 i32")
def shuffle(call: Call, direction: str, mask: Num, value: Typed, other: Num, width: Num) -> Typed:
    """A lane whose source would be past its segment of `width` lanes reads itself."""
    mine = lane(call.code)
    start = mine & ~(width - 1)
    if not direction:
        source = start + (other & width - 1)
    elif direction == "_up":
        source = ((mine - other).signed < start.signed).pick(mine, mine - other)
    else:
        moved = mine + other if direction == "_down" else mine ^ other
        source = (moved >= start + width).pick(mine, moved)
    return from_lane(value, source & call.lanes - 1, _members(call, mask))


@builtin(rf"_Z16__match_any_syncI\w{_NUMBER}E\w+", "i64 any")
def match_any(call: Call, mask: Num, value: Typed) -> Num:
    return call.code.compute(Op.MATCH_ANY, uint64, _members(call, mask), _word(value))


@builtin(rf"_Z16__match_all_syncI\w{_NUMBER}E\w+", "i64 any ptr")
def match_all(call: Call, mask: Num, value: Typed, are_equal: Typed) -> Num:
    lanes = call.code.compute(Op.MATCH_ALL, uint64, _members(call, mask), _word(value))
    accesses.store(are_equal, Typed(I32, [lanes.ne(0).to(uint32)]), 4)
    return lanes


def _word(value: Typed) -> Num:
    return leaf_bits(value.one, value.type).number.to(uint64)


@builtin(rf"_Z\d+__reduce_(add|min|max|and|or|xor)_syncI\wE({_NUMBER})T_\w", "i64 any")
def reduce(call: Call, name: str, type_: str, mask: Num, value: Typed) -> Num:
    kind = "f" if type_ in "fd" else "i" if type_ in "ilx" else "u"
    return reduced(_members(call, mask), Reduction(name), kind, value)
