"""The grid barrier of a cooperative launch, as AMD's device library has it."""

from __future__ import annotations

from gpusync.frontends.llvm.calls.table import Call, builtin
from gpusync.frontends.threads import block, blocks, thread_rank, volume
from gpusync.ir.attributes import AtomicOp, Axis, FailureKind
from gpusync.ir.numbers import Num
from gpusync.ir.ops import Op
from gpusync.ir.types import Order, Scope, uint32

_ROUND = 1 << 31
"""The arrivals of a round add up to this, so the top bit flips once a round and nothing needs a reset."""


@builtin("__ockl_grid_sync")
def synchronize_grid(call: Call) -> None:
    code = call.code
    if not call.frame.linker.cooperative:
        code.fail(FailureKind.TRAP, "a grid sync needs a cooperative launch")
        return
    code.do(Op.BARRIER)
    with code.when(thread_rank(code).eq(0).value):
        arrivals = code.address_of(call.frame.linker.symbols.grid_arrivals)
        others = volume(code, blocks) - 1
        is_first = (block(code, Axis.X) | block(code, Axis.Y) | block(code, Axis.Z)).eq(0)
        weight = is_first.pick(_ROUND - others, 1)
        before = code.compute(
            Op.ATOMIC_UPDATE,
            uint32,
            arrivals,
            weight,
            attribute=AtomicOp.ADD,
            order=Order.RELEASE,
            scope=Scope.DEVICE,
        )
        poll = {"order": Order.ACQUIRE, "scope": Scope.DEVICE}
        with code.loop(lambda: (code.compute(Op.ATOMIC_LOAD, uint32, arrivals, **poll) ^ before) < _ROUND):
            pass
    code.do(Op.BARRIER)


@builtin("__ockl_grid_is_valid")
def is_cooperative(call: Call) -> Num:
    return call.code.constant(uint32, call.frame.linker.cooperative)
