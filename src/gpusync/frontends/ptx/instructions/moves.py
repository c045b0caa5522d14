"""Moves between registers, and between address spaces (PTX ISA 9.7.9)."""

from __future__ import annotations

from gpusync.frontends.addresses import (
    SHARED_SPACES,
    shared_address,
    shared_pointer,
    whole_address,
    whole_local_address,
)
from gpusync.frontends.ptx.forms import Form, computes, means
from gpusync.frontends.ptx.instructions.memory import SHARED
from gpusync.frontends.ptx.operation import Operation
from gpusync.frontends.ptx.special import cluster_blocks, cluster_rank
from gpusync.frontends.ptx.syntax import Operand
from gpusync.frontends.ptx.types import TYPES, PtxType
from gpusync.frontends.ptx.variables import VECTORS
from gpusync.frontends.refusals import Malformed
from gpusync.ir.layout import RAW
from gpusync.ir.numbers import Num, join_each
from gpusync.ir.ops import RANK_SHIFT, Op
from gpusync.ir.types import bool_, uint32, uint64


@means("mov {v2|v4} pred|b16|b32|b64|b128|u16|u32|u64|s16|s32|s64|f32|f64")
def move(op: Operation, d: Operand, a: Operand) -> None:
    """Also packs a vector into a scalar, and unpacks one."""
    type_, destinations, sources = op.form.type, op.items(d), op.items(a)
    if count := op.form.choose(VECTORS, 0):
        values = [value for source in op.vector(a, count) for value in op.elements(source, type_)]
        op.write_all(op.vector(d, count), values, type_)
    elif len(sources) > 1:
        parts = [op.read(source, _part(type_, len(sources))) for source in sources]
        wholes = 2 if type_.bits == 128 else 1
        op.write_all([d], join_each(parts, len(parts) // wholes), type_)
    elif len(destinations) > 1:
        part = _part(type_, len(destinations))
        op.write_all(
            destinations, [x for whole in op.elements(a, type_) for x in whole.split(part.scalar)], part
        )
    elif type_.bits == 128:
        op.write_all([d], op.elements(a, type_), type_)
    else:
        op.write(d, op.read(a))


def _part(whole: PtxType, count: int) -> PtxType:
    if count not in (2, 4) or whole.bits < 8 * count:
        raise Malformed(f"a .{whole.name} does not divide into {count} registers")
    return TYPES[f"b{whole.bits // count}"]


@means("cvta local u64")
def convert_local_address(op: Operation, d: Operand, a: Operand) -> None:
    address = op.read(a)
    if op.frame.locals and not address.place:
        address = (address >> 32).eq(0).pick(whole_local_address(address, op.frame.locals), address)
    op.write(d, address)


@means("cvta param|param::entry u64")
def convert_parameter_address(op: Operation, d: Operand, a: Operand) -> None:
    """Triton cuts the address of a tensor map among the parameters to 32 bits."""
    address = op.read(a)
    if not address.place:
        whole = whole_address(address, op.code.value(Op.PARAMETERS, RAW))
        address = (address >> 32).eq(0).pick(whole, address)
    op.write(d, address)


@computes("cvta {to} global|const u64", "cvta to local|param|param::entry u64", f"cvta {{to}} {SHARED} u64")
def convert_address(form: Form, a: Num) -> Num:
    if not form.which(SHARED_SPACES):
        return a
    return shared_address(a) if "to" in form else a.code.address(shared_pointer(a))


@computes(f"isspacep global|local|{SHARED}", operands="pred u64")
def is_in_space(form: Form, address: Num) -> Num:
    code = address.code
    if "local" in form:
        return code.compute(Op.IS_LOCAL, bool_, code.pointer(address))
    in_cluster = code.compute(Op.IS_SHARED, bool_, code.pointer(address))
    if "global" in form:
        return ~(in_cluster | code.compute(Op.IS_LOCAL, bool_, code.pointer(address)))
    return (
        in_cluster if "shared::cluster" in form else in_cluster & owner(form, address).eq(cluster_rank(code))
    )


@computes("getctarank {shared::cluster} u64", "getctarank shared::cluster u32", operands="u32 a")
def owner(form: Form, address: Num) -> Num:
    offset = address.to(uint64) if "shared::cluster" in form else shared_address(address)
    return (offset >> RANK_SHIFT).to(uint32)


@computes("mapa {shared::cluster} u64", "mapa shared::cluster u32", operands="d a u32")
def map_address(form: Form, address: Num, rank: Num) -> Num:
    code = address.code
    code.require(rank < cluster_blocks(code), "the cluster has no block of rank {}", rank)
    distance = (rank.to(uint64) - owner(form, address).to(uint64)) << RANK_SHIFT
    return address + distance.to(address.type)
