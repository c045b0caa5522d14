"""Cluster launch control (PTX ISA 9.7.13.17 and 18), by which a cluster takes over the work of a later one.

The response is opaque to kernels. Here its first three words are the position of the cancelled cluster's
first block, and the fourth says whether a cluster was cancelled.
"""

from __future__ import annotations

from gpusync.frontends.addresses import in_block
from gpusync.frontends.ptx.block_state import HAS_SEEN_CANCEL_FAIL
from gpusync.frontends.ptx.forms import means
from gpusync.frontends.ptx.instructions.mbarriers import mbarrier_at, tracked
from gpusync.frontends.ptx.instructions.memory import SPACES
from gpusync.frontends.ptx.operation import B32, PRED, Operation
from gpusync.frontends.ptx.special import cluster_blocks
from gpusync.frontends.ptx.syntax import Operand
from gpusync.frontends.ptx.types import TYPES
from gpusync.frontends.threads import blocks, cluster_size
from gpusync.ir.attributes import Axis
from gpusync.ir.numbers import Code, Num
from gpusync.ir.ops import Op
from gpusync.ir.program import Value
from gpusync.ir.types import Agent, uint32, uint64

_RESPONSE_BYTES = 16
_NO_POSITION = 0x7BAD_BAD0
"""The position in the response to a request that has failed, which is far outside any array."""
_AXES = {f"get_first_ctaid::{axis}": axis.value for axis in Axis}


@means(
    "clusterlaunchcontrol try_cancel async {shared::cta} mbarrier::complete_tx::bytes "
    "{multicast::cluster::all} b128"
)
def try_cancel(op: Operation, address: Operand, barrier: Operand) -> None:
    code, mbarrier = op.code, mbarrier_at(op, barrier)
    destination = op.pointer(address, _RESPONSE_BYTES, op.form.which(SPACES))
    message = "clusterlaunchcontrol.try_cancel comes after this block has seen a request fail"
    code.require(HAS_SEEN_CANCEL_FAIL.read(code).eq(0), message)
    response = _cancel(code)

    def respond(place: Value, counter: Value) -> None:
        with tracked(code, counter, Agent.BULK_TRACKED, op.word(_RESPONSE_BYTES)):
            code.do(Op.STORE, place, *response)

    if "multicast::cluster::all" in op.form:
        with code.count(op.word(0), cluster_blocks(code)) as rank:
            respond(in_block(destination, rank), in_block(mbarrier, rank))
    else:
        respond(destination, mbarrier)


def _cancel(code: Code) -> list[Num]:
    taken = code.compute(Op.CANCEL_CLUSTER, uint64)
    index, position = taken - 1, []
    for axis in Axis:
        clusters = (blocks(code, axis) / cluster_size(code, axis)).to(uint64)
        position.append(
            taken.eq(0).pick(_NO_POSITION, (index % clusters).to(uint32) * cluster_size(code, axis))
        )
        index /= clusters
    return [*position, taken.ne(0).to(uint32)]


def _words(op: Operation, response: Operand) -> list[Num]:
    return [word for half in op.elements(response, TYPES["b128"]) for word in half.split(uint32)]


@means("clusterlaunchcontrol query_cancel is_canceled pred b128")
def is_cancelled(op: Operation, d: Operand, response: Operand) -> None:
    has_failed = _words(op, response)[-1].eq(0)
    with op.code.when(has_failed.value):
        HAS_SEEN_CANCEL_FAIL.write(op.word(1))
    op.write(d, ~has_failed, PRED)


@means("clusterlaunchcontrol query_cancel get_first_ctaid v4 b32 b128")
def first_block(op: Operation, d: Operand, response: Operand) -> None:
    op.write_all(op.vector(d, 4), _words(op, response), B32)


@means(f"clusterlaunchcontrol query_cancel {'|'.join(_AXES)} b32 b128")
def first_block_along(op: Operation, d: Operand, response: Operand) -> None:
    op.write(d, _words(op, response)[op.form.choose(_AXES, 0)], B32)
