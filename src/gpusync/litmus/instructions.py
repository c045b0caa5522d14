"""What each mnemonic of the litmus dialect means."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

from gpusync.ir.types import Order, Scope, int32
from gpusync.litmus.syntax import (
    OPERATIONS,
    Barrier,
    Compute,
    Fence,
    Instruction,
    Jump,
    LitmusError,
    Load,
    Operand,
    Proxy,
    ProxyFence,
    Store,
    Update,
)

T = TypeVar("T")

SCOPES = {
    "warp": Scope.WARP,
    "cta": Scope.BLOCK,
    "cluster": Scope.CLUSTER,
    "gpu": Scope.DEVICE,
    "sys": Scope.SYSTEM,
}
LOAD_ORDERS = {"relaxed": Order.RELAXED, "acquire": Order.ACQUIRE}
STORE_ORDERS = {"relaxed": Order.RELAXED, "release": Order.RELEASE}
UPDATE_ORDERS = {**LOAD_ORDERS, **STORE_ORDERS, "acq_rel": Order.ACQ_REL}
FENCE_ORDERS = {
    "acquire": Order.ACQUIRE,
    "release": Order.RELEASE,
    "acq_rel": Order.ACQ_REL,
    "sc": Order.SEQ_CST,
}
NAMED_FENCES = {
    "threadfence_block": (Order.SEQ_CST, Scope.BLOCK),
    "threadfence": (Order.SEQ_CST, Scope.DEVICE),
    "threadfence_system": (Order.SEQ_CST, Scope.SYSTEM),
    "mem_fence": (Order.SEQ_CST, Scope.BLOCK),
    "read_mem_fence": (Order.SEQ_CST, Scope.BLOCK),
    "write_mem_fence": (Order.SEQ_CST, Scope.BLOCK),
    "memory_fence": (Order.ACQ_REL, Scope.SYSTEM),
}
"""gpusync's other public fences, with what each promises."""

_MEMBAR_LEVELS = {"cta": Scope.BLOCK, "gl": Scope.DEVICE, "sys": Scope.SYSTEM}
_PROXY_LOADS = {"ld": Proxy.GENERIC, "suld": Proxy.SURFACE, "tld": Proxy.TEXTURE, "cold": Proxy.CONSTANT}
_PROXY_STORES = {"st": Proxy.GENERIC, "sust": Proxy.SURFACE}
_PROXY_FENCES = {"alias" if proxy is Proxy.GENERIC else proxy.value: proxy for proxy in Proxy}


def is_register(word: str) -> bool:
    return re.fullmatch(r"r\d+", word) is not None


def integer(word: str, line: int | None) -> int:
    if not re.fullmatch(r"-?\d{1,10}", word) or not int32.min <= int(word) <= int32.max:
        raise LitmusError(f"expected a 32-bit signed integer, found '{word}'", line)
    return int(word)


def decode(mnemonic: str, words: Sequence[str], labels: Mapping[str, int], line: int) -> Instruction:
    instruction = _Decoder(mnemonic, words, labels, line).instruction()
    return replace(instruction, line=line, text=f"{mnemonic} {', '.join(words)}".strip())


class _Decoder:
    """Takes an instruction's suffixes and operands from left to right."""

    def __init__(self, mnemonic: str, words: Sequence[str], labels: Mapping[str, int], line: int) -> None:
        self.mnemonic = mnemonic
        self.name, *self.suffixes = mnemonic.split(".")
        self.words = list(words)
        self.labels = labels
        self.line = line

    def instruction(self) -> Instruction:
        instruction = self._by_name()
        if self.suffixes:
            raise self._error(f"unexpected '.{self.suffixes[0]}'")
        if self.words:
            raise self._error(f"unexpected operand '{self.words[0]}'")
        return instruction

    def _by_name(self) -> Instruction:
        match self.name:
            case "ld" | "mov" if not self.suffixes:
                return Compute(result=self._register(), operands=(self._value(), 0), operation="add")
            case name if name in OPERATIONS:
                return Compute(result=self._register(), operands=self._values(2), operation=name)
            case name if name in _PROXY_LOADS:
                order, scope = self._strength(LOAD_ORDERS)
                result, location, proxy = self._register(), self._location(), _PROXY_LOADS[name]
                return Load(result=result, location=location, order=order, scope=scope, proxy=proxy)
            case name if name in _PROXY_STORES:
                order, scope = self._strength(STORE_ORDERS)
                location, operands, proxy = self._location(), self._values(1), _PROXY_STORES[name]
                return Store(location=location, operands=operands, order=order, scope=scope, proxy=proxy)
            case "atom" | "red":
                return self._update()
            case "fence" if self._accept("proxy"):
                return ProxyFence(proxy=self._suffix(_PROXY_FENCES))
            case "fence":
                return Fence(order=self._suffix(FENCE_ORDERS), scope=self._suffix(SCOPES))
            case "membar":
                return Fence(order=Order.SEQ_CST, scope=self._suffix(_MEMBAR_LEVELS))
            case name if name in NAMED_FENCES:
                return Fence(order=NAMED_FENCES[name][0], scope=NAMED_FENCES[name][1], function=name)
            case "bar":
                return self._barrier()
            case "goto":
                return Jump(operands=(0, 0), target=self._label(), equal=True)
            case "beq" | "bne":
                return Jump(operands=self._values(2), target=self._label(), equal=self.name == "beq")
        raise LitmusError(f"unknown instruction '{self.mnemonic}'", self.line)

    def _strength(self, orders: Mapping[str, Order]) -> tuple[Order | None, Scope]:
        strengths: dict[str, Order | None] = {"weak": None}
        if self.name in ("ld", "st"):
            if self._accept("volatile"):
                return Order.RELAXED, Scope.SYSTEM
            strengths.update(orders)
        order = self._suffix(strengths)
        return order, Scope.THREAD if order is None else self._suffix(SCOPES)

    def _update(self) -> Update:
        returns = self.name == "atom"
        order, scope = self._suffix(UPDATE_ORDERS), self._suffix(SCOPES)
        names = [*OPERATIONS, "exch", "cas"] if returns else [*OPERATIONS]
        operation = self._suffix({name: name for name in names})
        return Update(
            result=self._register() if returns else None,
            location=self._location(),
            operands=self._values(2 if operation == "cas" else 1),
            order=order,
            scope=scope,
            operation=operation,
        )

    def _barrier(self) -> Barrier:
        self._accept("cta")
        waits = self._suffix({"sync": True, "arrive": False})
        instance = integer(self._word("a barrier's number"), self.line)
        operands = self._values(1 if self.words else 0)
        quorum = integer(self._word("a quorum"), self.line) if self.words else None
        if quorum is not None and quorum < 1:
            raise self._error("the quorum must be at least 1")
        return Barrier(instance=instance, operands=operands, quorum=quorum, waits=waits)

    def _accept(self, suffix: str) -> bool:
        found = self.suffixes[:1] == [suffix]
        if found:
            del self.suffixes[0]
        return found

    def _suffix(self, choices: Mapping[str, T]) -> T:
        if not self.suffixes or self.suffixes[0] not in choices:
            found = f", found '.{self.suffixes[0]}'" if self.suffixes else " at the end"
            raise self._error(f"expected {' or '.join('.' + choice for choice in choices)}{found}")
        return choices[self.suffixes.pop(0)]

    def _word(self, what: str) -> str:
        if not self.words:
            raise self._error(f"expected another operand: {what}")
        return self.words.pop(0)

    def _register(self) -> str:
        word = self._word("a register")
        if not is_register(word):
            raise self._error(f"expected a register such as r0, found '{word}'")
        return word

    def _location(self) -> str:
        word = self._word("a location")
        if is_register(word) or not word.isidentifier():
            raise self._error(f"expected a location such as x, found '{word}'")
        return word

    def _value(self) -> Operand:
        word = self._word("a register or an integer")
        if word.isidentifier() and not is_register(word):
            raise self._error(f"expected a register or an integer, found '{word}'")
        return word if is_register(word) else integer(word, self.line)

    def _values(self, count: int) -> tuple[Operand, ...]:
        return tuple(self._value() for _ in range(count))

    def _label(self) -> int:
        word = self._word("a label")
        if word not in self.labels:
            raise self._error(f"this thread has no label '{word}'")
        return self.labels[word]

    def _error(self, message: str) -> LitmusError:
        return LitmusError(f"{self.mnemonic}: {message}", self.line)
