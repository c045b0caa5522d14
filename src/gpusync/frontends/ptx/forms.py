"""The table of modelled instructions: which opcodes each meaning covers.

A pattern follows the ISA's syntax lines, with spaces for dots. `add|sub {rn|rz} {ftz} f32` means either
mnemonic, at most one of the two roundings, perhaps `.ftz`, and the type. Modifiers may come in any order, as
they may for ptxas. An opcode with a modifier that no pattern lists is refused, so no modifier is ever
ignored.
"""

from __future__ import annotations

import functools
import inspect
import itertools
from collections import defaultdict
from collections.abc import Callable, Container, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from gpusync.frontends.ptx.types import TYPES, PtxType

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., object])


@dataclass(frozen=True)
class Form:
    """An opcode, taken apart."""

    mnemonic: str
    modifiers: frozenset[str]
    types: tuple[PtxType, ...]

    @property
    def type(self) -> PtxType:
        return self.types[0]

    def __contains__(self, modifier: str) -> bool:
        return modifier in self.modifiers

    def which(self, options: Container[str], default: str = "") -> str:
        """The modifier that is among `options`."""
        return next((modifier for modifier in self.modifiers if modifier in options), default)

    def choose(self, table: Mapping[str, T], default: T) -> T:
        return table.get(self.which(table), default)


class Pattern(NamedTuple):
    mnemonics: list[str]
    groups: list[list[str]]
    """The alternatives for each modifier and type, with "" among them if it may be left out."""

    @classmethod
    def parse(cls, text: str) -> Pattern:
        mnemonics, *groups = text.split()
        return cls(mnemonics.split("|"), [group.replace("{", "|").strip("}").split("|") for group in groups])

    def matches(self, modifiers: list[str], types: list[str]) -> bool:
        unused, remaining = list(modifiers), iter(types)
        for group in self.groups:
            if group[-1] in TYPES:
                if next(remaining, None) not in group:
                    return False
            elif present := next((word for word in unused if word in group), None):
                unused.remove(present)
            elif "" not in group:
                return False
        return not unused and next(remaining, None) is None

    def opcodes(self) -> Iterator[str]:
        for words in itertools.product(self.mnemonics, *self.groups):
            yield ".".join(filter(None, words))


class Meaning(NamedTuple):
    pattern: Pattern
    function: Callable[..., object]
    operand_counts: range
    operand_types: tuple[str, ...] | None
    """The operands' types if `computes` declared the meaning, and None if `means` did."""

    def types_for(self, form: Form) -> list[PtxType]:
        assert self.operand_types
        first, *_, last = (form.types or (TYPES["u64"],)) * 2
        wide = TYPES.get(f"{first.name[0]}{2 * first.bits}", first)
        return [{"d": first, "a": last, "wide": wide, **TYPES}[word] for word in self.operand_types]


MEANINGS: defaultdict[str, list[Meaning]] = defaultdict(list)


def means(*patterns: str) -> Callable[[F], F]:
    """Declare `function(operation, *operands)`, which reads and writes its operands itself."""

    def declare(function: F) -> F:
        _, *parameters = inspect.signature(function).parameters.values()
        fewest = sum(p.default is p.empty and p.kind is not p.VAR_POSITIONAL for p in parameters)
        most = 255 if any(p.kind is p.VAR_POSITIONAL for p in parameters) else len(parameters)
        _add(patterns, function, range(fewest, most + 1), None)
        return function

    return declare


def computes(*patterns: str, operands: str = "") -> Callable[[F], F]:
    """Declare `function(form, *sources)`, which returns the value of the one destination.

    `operands` has a type for the destination and for each source: a PTX type, `d` or `a` for the opcode's
    first or last, or `wide` for twice its first. By default they are `d a a ...`. If the opcode's last type
    is packed, the function is applied to each element.
    """

    def declare(function: F) -> F:
        types = operands.split() or ["d", *"a" * (len(inspect.signature(function).parameters) - 1)]
        _add(patterns, function, range(len(types), len(types) + 1), tuple(types))
        return function

    return declare


def _add(
    patterns: tuple[str, ...], function: Callable[..., object], counts: range, types: tuple[str, ...] | None
) -> None:
    for pattern in map(Pattern.parse, patterns):
        for mnemonic in pattern.mnemonics:
            MEANINGS[mnemonic].append(Meaning(pattern, function, counts, types))


@functools.lru_cache(maxsize=4096)
def look_up(opcode: str) -> tuple[Form, tuple[Meaning, ...]]:
    """An opcode's meanings, which differ in their numbers of operands. It has none if it is not modelled."""
    mnemonic, *words = opcode.split(".")
    types = [word for word in words if word in TYPES]
    modifiers = [word for word in words if word not in TYPES]
    form = Form(mnemonic, frozenset(modifiers), tuple(TYPES[name] for name in types))
    return form, tuple(each for each in MEANINGS.get(mnemonic, ()) if each.pattern.matches(modifiers, types))
