"""Read the operands of a statement: registers, symbols, constants and constant expressions."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping

from gpusync.frontends.addresses import window
from gpusync.frontends.llvm import unset
from gpusync.frontends.llvm.arithmetic import binary
from gpusync.frontends.llvm.casts import CASTS, cast, element_pointer
from gpusync.frontends.llvm.literals import float_bits
from gpusync.frontends.llvm.tokens import Tokens, is_word, name_of, unquoted
from gpusync.frontends.llvm.types import I1, I8, LIMB, VOID, AddressSpace, Kind, Type
from gpusync.frontends.llvm.values import Typed, fresh, gathered, zero
from gpusync.frontends.refusals import Malformed, Unsupported
from gpusync.ir.numbers import Code, Num, Place
from gpusync.ir.program import Variable
from gpusync.ir.types import UNSIGNED, uint8, uint64

FLAGS = frozenset(
    "nuw nsw nusw exact disjoint nneg samesign inbounds fast nnan ninf nsz arcp contract afn reassoc".split()
)
"""These words promise things to an optimiser, and change no result that is defined."""
UNSET = ("zeroinitializer", "undef", "poison")
_BRACKETS = {Kind.VECTOR: ("<", ">"), Kind.ARRAY: ("[", "]"), Kind.STRUCT: ("{", "}")}

UNREACHED = Typed(VOID, ())
"""The result of an instruction that always fails. Its uses are still translated, to find more refusals."""

Symbol = Callable[[str], Variable | int]
"""Gives the variable that a global name stands for, or a function's address."""


class Operands:
    def __init__(self, tokens: Tokens, code: Code, symbol: Symbol, registers: Mapping[str, Typed]) -> None:
        self.tokens = tokens
        self.code = code
        self._symbol = symbol
        self._registers = registers

    def typed(self) -> Typed:
        return self.value(self.tokens.type())

    def after_comma(self) -> Typed:
        self.tokens.expect(",")
        return self.typed()

    def value(self, type_: Type) -> Typed:
        token = self.tokens.peek()
        if token.startswith("%"):
            value = self._register(name_of(self.tokens.next()), type_)
        elif is_word(token):
            value = self._word(self.tokens.next(), type_)
        elif type_.kind in _BRACKETS:
            value = self._aggregate(type_)
        else:
            value = Typed(type_, self._literal(type_))
        if value.type is not type_:
            raise Malformed(f"{token} is {value.type}, but is used as {type_}")
        return value

    def _register(self, name: str, type_: Type) -> Typed:
        value = self._registers.get(name)
        if value is None:
            raise Malformed(f"%{name} is used where it has not been defined")
        if value is UNREACHED:
            return fresh(self.code, type_)
        return value

    def _word(self, word: str, type_: Type) -> Typed:
        code, tokens = self.code, self.tokens
        if word == "null" and type_.space is AddressSpace.SHARED:
            # The first byte of shared memory has address 0. A real null is written as a cast of a flat null.
            return Typed(type_, [code.address(window(code))])
        if word in UNSET or (word == "null" and type_.kind is Kind.POINTER):
            return zero(code, type_)
        if word in ("true", "false"):
            return Typed(I1, [code.constant(I1.held, word == "true")])
        self.skip_flags()
        tokens.expect("(")
        if word == "splat":
            tokens.type()
            parts = self.value(type_.element).parts
            value = Typed(type_, [parts[position % len(parts)] for position in range(len(type_.leaves))])
        elif word == "getelementptr":
            value = self.element_pointer()
        elif word in CASTS:
            value = self.cast(word)
        elif word in ("add", "sub", "xor"):
            value = binary(word, self.typed(), self.after_comma())
        else:
            raise Unsupported(f"the constant expression `{word}`")
        tokens.expect(")")
        return value

    def skip_flags(self) -> None:
        self.tokens.accept_any(FLAGS)
        if self.tokens.accept("inrange"):
            self.tokens.skip_parentheses()

    def cast(self, opcode: str) -> Typed:
        value = self.typed()
        self.tokens.expect("to")
        return cast(opcode, value, self.tokens.type())

    def element_pointer(self) -> Typed:
        pointee, base, indices = self.tokens.type(), self.after_comma(), []
        while self.tokens.accept(","):
            indices.append(self.typed())
        return element_pointer(pointee, base, indices)

    def members(self, type_: Type) -> Iterator[tuple[int, Type]]:
        """The offset and type of each member of a constant in brackets, whose value the caller reads."""
        tokens, (opening, closing), count = self.tokens, _BRACKETS[type_.kind], 0
        is_packed = type_.kind is Kind.STRUCT and tokens.accept("<")
        tokens.expect(opening)
        for count, _ in enumerate(tokens.items(closing), 1):
            offset, member = type_.member(count - 1)
            if tokens.type() is not member:
                raise Malformed(f"member {count - 1} of {type_} must be {member}")
            yield offset, member
        if count != type_.count or (is_packed and not tokens.accept(">")):
            raise Malformed(f"expected the {type_.count} members of {type_}")

    def string(self, type_: Type) -> bytes | None:
        """The bytes of an array that is written as `c"..."`, if it is."""
        if not self.tokens.peek().startswith('c"'):
            return None
        data = unquoted(self.tokens.next())
        if type_.kind is not Kind.ARRAY or type_.members != (I8,) or len(data) != type_.count:
            raise Malformed(f"a string of {len(data)} bytes is not a {type_}")
        return data

    def _aggregate(self, type_: Type) -> Typed:
        if (data := self.string(type_)) is not None:
            return Typed(type_, [self.code.constant(uint8, byte) for byte in data])
        return gathered(type_, (self.value(member).parts for _, member in self.members(type_)))

    def _literal(self, type_: Type) -> list[Num]:
        code = self.code
        if type_.kind is Kind.INTEGER:
            number = self.tokens.integer() % (1 << type_.bits)
            return [code.constant(leaf.held, number >> 8 * offset) for offset, leaf in type_.leaves]
        if type_.kind is Kind.FLOAT:
            return [code.constant(UNSIGNED[type_.bits], float_bits(self.tokens, type_)).view(type_.held)]
        if type_.kind is not Kind.POINTER or type_.bits > LIMB:
            raise self.tokens.unexpected(f"a value of {type_}")
        name = self.tokens.name("@")
        if name.startswith(unset.PREFIX):
            return [unset.unset_value(code, name)]
        named = self._symbol(name)
        if isinstance(named, int):
            return [code.constant(uint64, named)]
        return [address_of(code, named)]


def address_of(code: Code, variable: Variable) -> Num:
    return Num(code, code.address(code.address_of(variable)).value, Place(variable, variable.size))
