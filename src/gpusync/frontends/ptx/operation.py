"""Read and write the operands of one instruction (PTX ISA 6), checking their sizes."""

from __future__ import annotations

from collections.abc import Sequence

from gpusync.frontends.addresses import (
    SHARED_SPACES,
    known_pointer,
    place_address,
    shared_pointer,
    whole_local_address,
)
from gpusync.frontends.ptx.forms import Form
from gpusync.frontends.ptx.frame import Frame, Parameter, Slot, Wide
from gpusync.frontends.ptx.special import special_register
from gpusync.frontends.ptx.syntax import SINK, Address, Element, Name, Not, Operand, Pair, Vector
from gpusync.frontends.ptx.types import TYPES, PtxType
from gpusync.frontends.ptx.variables import literal_bits
from gpusync.frontends.refusals import Malformed, Unsupported
from gpusync.ir.numbers import Num, Place
from gpusync.ir.program import Value, Variable
from gpusync.ir.types import UNSIGNED, Space, int32, uint32, uint64

PRED, B32, U32, U64 = (TYPES[name] for name in ("pred", "b32", "u32", "u64"))
_WIDER_REGISTERS = ("ld", "ldu", "st", "cvt")
"""These instructions may name a register that is wider than their type (PTX ISA 9.4.1)."""


class Operation:
    """An instruction being translated. Where a method takes a type, the opcode's first is the default."""

    def __init__(self, frame: Frame, form: Form, position: int) -> None:
        """`position` is the instruction's among the statements of its function."""
        self.frame = frame
        self.form = form
        self.code = frame.code
        self._position = position

    def next_opcode(self) -> str:
        statements = self.frame.body.statements
        following = (statements[index].opcode for index in range(self._position + 1, len(statements)))
        return next(filter(None, following), "")

    def read(self, operand: Operand, type_: PtxType | None = None) -> Num:
        type_ = type_ or self.form.type
        operand = _unbraced(operand)
        if isinstance(operand, Not) and type_ is PRED:
            return ~self.read(operand.predicate, PRED)
        if not isinstance(operand, Name | Element):
            held = UNSIGNED.get(type_.bits, type_.register)
            return self.code.constant(held, literal_bits(operand, type_)).view(type_.register)
        value, in_register = self._named(operand)
        if value.type.bits != type_.bits:
            wider_allowed = not in_register or self.form.mnemonic in _WIDER_REGISTERS
            if type_ is PRED or value.type.bits < type_.bits or not wider_allowed:
                raise _mismatch(operand, value.type.bits, type_)
            value = value.unsigned.to(UNSIGNED[type_.bits])
        return value.view(type_.register)

    def _named(self, operand: Name | Element) -> tuple[Num, bool]:
        """A register's value or a symbol's address, and whether it is a register's value."""
        name = operand.text if isinstance(operand, Name) else operand.array
        symbol = self.frame.find(name)
        if isinstance(symbol, Slot) and isinstance(operand, Name):
            return _moved(symbol.read(), operand.offset), True
        if symbol is None and operand == Name(name) and (special := special_register(self.frame, name)):
            return special, False
        if isinstance(function := self.frame.look_up(name), int):
            return self.code.constant(uint64, function), False
        return place_address(self.code, self._place(operand)), False

    def _place(self, operand: Name | Element) -> Place:
        name = operand.text if isinstance(operand, Name) else operand.array
        symbol = self.frame.look_up(name)
        if isinstance(symbol, Parameter):  # Taking its address copies it to local memory.
            copy = Variable(name, Space.LOCAL, 8, 8, span=self.code.span)
            self.code.store(self.code.address_of(copy), symbol.bits.value)
            symbol = Place(copy, symbol.size)
        if not isinstance(symbol, Place):
            raise Malformed(f"{name} cannot be used here")
        if isinstance(operand, Name):
            return symbol.moved(operand.offset)
        return symbol.moved(
            operand.position * (symbol.base.element_size if isinstance(symbol.base, Variable) else 1)
        )

    def predicate(self, operand: Operand) -> Num:
        return self.read(operand, PRED)

    def word(self, operand: Operand) -> Num:
        return self.read(operand, U32)

    def elements(self, operand: Operand, type_: PtxType) -> list[Num]:
        """The two halves of a packed type or of a .b128, or else the one value."""
        if type_.bits == 128:
            return [half.read() for half in self._wide(operand).halves]
        value = self.read(operand, type_)
        return value.split(type_.scalar) if type_.elements > 1 else [value]

    def write(self, operand: Operand, value: Num, type_: PtxType | None = None) -> None:
        type_, operand = type_ or self.form.type, _unbraced(operand)
        if operand == SINK:
            return
        slot = self.frame.look_up(operand.text) if isinstance(operand, Name) and not operand.offset else None
        if not isinstance(slot, Slot):
            raise Malformed("the destination is not a register of this type")
        assert value.type.bits == type_.bits, f"{value.type} for a .{type_.name}"
        if slot.type.bits != type_.bits:
            if slot.type.bits < type_.bits or self.form.mnemonic not in _WIDER_REGISTERS:
                raise _mismatch(operand, slot.type.bits, type_)
            value = (value if type_.register.is_signed else value.unsigned).to(UNSIGNED[slot.type.bits])
        slot.write(value)

    def write_all(self, operands: Sequence[Operand], values: Sequence[Num], type_: PtxType) -> None:
        """Write several registers at once. A .b128 takes two values."""
        values = [self.code.variable(value) if value.borrowed else value for value in values]
        if type_.bits == 128:
            halves = [half for operand in operands for half in self._wide(operand).halves]
            for half, value in zip(halves, values, strict=True):
                half.write(value)
        else:
            for operand, value in zip(operands, values, strict=True):
                self.write(operand, value, type_)

    def _wide(self, operand: Operand) -> Wide:
        symbol = self.frame.look_up(operand.text) if isinstance(operand, Name) else None
        if not isinstance(symbol, Wide):
            raise Malformed("expected a .b128 register")
        return symbol

    def items(self, operand: Operand) -> tuple[Operand, ...]:
        """The elements of a vector in braces or of a vector register, or else the operand alone."""
        symbol = self.frame.find(operand.text) if isinstance(operand, Name) else operand
        return symbol.items if isinstance(symbol, Vector) else (operand,)

    def vector(self, operand: Operand, count: int) -> tuple[Operand, ...]:
        items = self.items(operand)
        if len(items) != count:
            raise Malformed(f"expected {count} element{'s' * (count != 1)}, but found {len(items)}")
        return items

    def pair(self, operand: Operand) -> tuple[Operand, Name | None]:
        return (operand.first, operand.second) if isinstance(operand, Pair) else (operand, None)

    def pointer(self, operand: Operand, size: int, space: str) -> Value:
        """Where an access of `size` bytes to `[address]` goes. A `space` of "" is the generic one."""
        target = operand.target if isinstance(operand, Address) else operand
        if isinstance(target, int) and isinstance(operand, Address):
            address = self.code.constant(uint64, target)
        elif not isinstance(target, Name | Element) or not isinstance(operand, Address | Element):
            raise Malformed("expected an address in square brackets")
        elif isinstance(target, Name) and isinstance(self.frame.find(target.text), Slot):
            address, _ = self._named(target)
        else:
            return known_pointer(self.code, self._place(target), size)
        if space in ("local", "const", "param") and address.type in (int32, uint32):
            if space != "local" or not self.frame.locals:
                raise Unsupported(f"this 32-bit address of .{space} memory")
            address = whole_local_address(address, self.frame.locals)
        if not address.type.is_integer or address.type.bits < (16 if space in SHARED_SPACES else 64):
            raise Malformed("this register is too narrow for an address, or is not an integer")
        if space in SHARED_SPACES:
            return shared_pointer(address)
        if address.place:
            return known_pointer(self.code, address.place, size)
        return self.code.pointer(address, Space.GLOBAL if space in ("global", "const") else Space.GENERIC)


def _unbraced(operand: Operand) -> Operand:
    """Triton writes a scalar as `{ %r1 }`."""
    return operand.items[0] if isinstance(operand, Vector) and len(operand.items) == 1 else operand


def _moved(value: Num, offset: int) -> Num:
    if offset and not value.type.is_integer:
        raise Malformed("an offset is added to a register that is not an integer")
    return value + offset if offset else value


def _mismatch(operand: Operand, bits: int, type_: PtxType) -> Malformed:
    name = operand.text if isinstance(operand, Name) else "an operand"
    return Malformed(f"{name} has {bits} bit{'s' * (bits != 1)}, but is used as a .{type_.name}")
