"""Change tensor maps on the device, and fence the changes (PTX ISA 9.7.9.28, 9.7.13.4, 9.7.13.16)."""

from __future__ import annotations

from gpusync.frontends.ptx.forms import means
from gpusync.frontends.ptx.instructions.bulk import own_pointer
from gpusync.frontends.ptx.instructions.memory import SCOPE, SCOPES, SPACES
from gpusync.frontends.ptx.operation import Operation
from gpusync.frontends.ptx.parser import integer
from gpusync.frontends.ptx.syntax import Operand
from gpusync.frontends.refusals import Malformed
from gpusync.frontends.threads import lane
from gpusync.ir import tensor_maps as fields
from gpusync.ir.attributes import AccessKind, ProxyFence
from gpusync.ir.numbers import Num
from gpusync.ir.ops import ALL_LANES, Op
from gpusync.ir.tensor_maps import CHUNK, MAP_BYTES, MOST_AXES, Element, Field
from gpusync.ir.types import Scope, int64, uint64

_REPLACE = "tensormap replace tile {global|shared|shared::cta} b1024"
_OF_AXES = {"box_dim": fields.BOX, "global_dim": fields.SIZE, "element_stride": fields.STEP}
_ELEMENTS = [*list(Element)[: Element.B4], Element.F32, Element.F32_FTZ, *list(Element)[Element.B4 :]]
_TF32 = (11, 12)
_CHOICES: dict[str, list[dict[Field, int]]] = {
    "elemtype": [
        {fields.ELEMENT: element} | ({fields.ROUNDS_TO_TF32: 1} if number in _TF32 else {})
        for number, element in enumerate(_ELEMENTS)
    ],
    "interleave_layout": [{fields.INTERLEAVE: number} for number in range(3)],
    "swizzle_mode": [{fields.SWIZZLE: n % 4, fields.HAS_96_BYTE_SWIZZLE: n // 4} for n in range(5)],
    "swizzle_atomicity": [{fields.ATOMICITY: number} for number in range(4)],
    "fill_mode": [{fields.FILLS_WITH_NAN: number} for number in range(2)],
}
"""The fields that each value of the ISA's table 33 sets. As on an H100, none clears ROUNDS_TO_TF32."""


def _replace(op: Operation, address: Operand, values: dict[Field, Num | int]) -> None:
    """This reads and writes the whole map, as the ISA's memory model has it."""
    code, start = op.code, op.pointer(address, MAP_BYTES, op.form.which(SPACES))
    with code.repeat(MAP_BYTES // 8) as position:
        pointer = code.offset(start, (position * 8).to(int64).value)
        word = code.compute(Op.LOAD, uint64, pointer)
        for field, value in values.items():
            number, shift = divmod(field.start, 64)
            bits = (
                value.to(uint64) if isinstance(value, Num) else word.like(value)
            ) - field.bias & field.mask
            word = position.eq(number).pick(word & ~(field.mask << shift) | bits << shift, word)
        code.do(Op.STORE, pointer, word)


def _below(operand: Operand, limit: int) -> int:
    if not 0 <= (number := integer(operand)) < limit:
        raise Malformed(f"expected a constant from 0 to {limit - 1}, but found {number}")
    return number


@means(f"{_REPLACE} global_address b64", f"{_REPLACE} rank b32")
def replace(op: Operation, address: Operand, value: Operand) -> None:
    _replace(
        op,
        address,
        {fields.RANK: op.read(value) + 1} if "rank" in op.form else {fields.ADDRESS: op.read(value)},
    )


@means(f"{_REPLACE} {'|'.join(_OF_AXES)} b32")
def replace_for_axis(op: Operation, address: Operand, axis: Operand, value: Operand) -> None:
    _replace(op, address, {_OF_AXES[op.form.which(_OF_AXES)](_below(axis, MOST_AXES)): op.read(value)})


@means(f"{_REPLACE} global_stride b64")
def replace_stride(op: Operation, address: Operand, axis: Operand, value: Operand) -> None:
    number, chunks = _below(axis, MOST_AXES), op.read(value) / CHUNK
    _replace(op, address, {fields.STRIDE_LOW(number): chunks, fields.STRIDE_HIGH(number): chunks >> 32})


@means(f"{_REPLACE} {'|'.join(_CHOICES)} b32")
def replace_choice(op: Operation, address: Operand, value: Operand) -> None:
    choices = _CHOICES[op.form.which(_CHOICES)]
    _replace(op, address, {**choices[_below(value, len(choices))]})


def _check_size(size: Operand) -> None:
    if integer(size) != MAP_BYTES:
        raise Malformed(f"the size of a tensor map is {MAP_BYTES}")


@means(f"fence proxy tensormap::generic release {SCOPE}")
def release(op: Operation) -> None:
    op.code.do(Op.PROXY_FENCE, attribute=ProxyFence.MAP_RELEASE, scope=op.form.choose(SCOPES, Scope.SYSTEM))


@means(f"fence proxy tensormap::generic acquire {SCOPE}")
def acquire(op: Operation, address: Operand, size: Operand) -> None:
    _check_size(size)
    scope = op.form.choose(SCOPES, Scope.SYSTEM)
    op.code.do(Op.PROXY_FENCE, op.pointer(address, 0, ""), attribute=ProxyFence.MAP_ACQUIRE, scope=scope)


@means(f"tensormap cp_fenceproxy global shared::cta tensormap::generic release {SCOPE} sync aligned")
def copy_and_release(op: Operation, destination: Operand, source: Operand, size: Operand) -> None:
    """The copy is the whole warp's: it is ordered after every lane's writes, and every lane releases it."""
    _check_size(size)
    code, to, start = op.code, op.pointer(destination, MAP_BYTES, "global"), own_pointer(op, source)
    everyone = code.constant(uint64, ALL_LANES)
    code.do(Op.SYNC_LANE, everyone)
    with code.when(lane(code).eq(0).value), code.repeat(MAP_BYTES // 8) as position:
        offset = (position * 8).to(int64).value
        word = code.value(Op.LOAD, uint64, code.offset(start, offset), attribute=AccessKind.MAP_SOURCE)
        code.do(Op.STORE, code.offset(to, offset), word)
    code.do(Op.SYNC_LANE, everyone)
    release(op)
