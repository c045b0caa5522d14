"""A function while it is being translated: its registers, its blocks and the edges between them."""

from __future__ import annotations

import re
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

from gpusync.frontends.llvm.index import Line
from gpusync.frontends.llvm.linker import Instance, Linker
from gpusync.frontends.llvm.operands import FLAGS, Operands
from gpusync.frontends.llvm.tokens import NAME, Tokens, name_of
from gpusync.frontends.llvm.values import Typed, fresh
from gpusync.frontends.refusals import Malformed
from gpusync.ir.numbers import Code, Num
from gpusync.ir.program import Block

_LABEL = re.compile(rf"({NAME}):\s*(;.*)?")
_PHI = re.compile(rf"%{NAME}\s*=\s*phi\s")


@dataclass
class Phi:
    value: Typed
    sources: dict[str, Tokens]
    """For each predecessor's label, the operand that comes from there."""


@dataclass
class Label:
    """One of LLVM's basic blocks."""

    name: str
    entry: Block = field(default_factory=Block)
    phi_lines: list[Line] = field(default_factory=list)
    lines: list[Line] = field(default_factory=list)
    phis: list[Phi] | None = None
    """None until an edge leads here."""
    blocks: list[Block] = field(default_factory=list)
    """The IR blocks that it has been translated to."""


class Frame:
    def __init__(self, instance: Instance, linker: Linker) -> None:
        self.instance = instance
        self.linker = linker
        self.index = linker.index
        self.header = self.index.header(instance.name)
        self.code = Code(instance.function, linker.routines)
        self.registers: dict[str, Typed] = {}
        self.labels = self._labels()
        self.current = next(iter(self.labels.values()))
        self.current.entry, self.current.phis = self.code.block, []
        self.reached = [self.current]
        """The blocks that have yet to be translated, and that an edge leads to."""
        self.notes: dict[Hashable, Any] = {}
        """State that one call leaves for a later one, as each part of a `printf` does."""

    def _labels(self) -> dict[str, Label]:
        label = Label(str(sum(each.name.isdecimal() for each in self.header.parameters)))
        labels, lines = [label], iter(self.index.functions[self.instance.name].body)
        for line in lines:
            if match := _LABEL.fullmatch(line.text):
                labels.append(label := Label(name_of(f"%{match[1]}")))
            elif line.text.startswith("switch") and line.text.endswith("["):
                texts = [line.text]
                while not texts[-1].startswith("]"):
                    texts.append(next(lines, Line("]", 0)).text)
                label.lines.append(Line(" ".join(texts), line.number))
            else:
                (label.phi_lines if _PHI.match(line.text) else label.lines).append(line)
        if len(labels) > 1 and not labels[0].lines:
            del labels[0]
        named = {label.name: label for label in labels}
        if len(named) < len(labels):
            raise Malformed("two blocks of this function have one label")
        return named

    def operands(self, tokens: Tokens) -> Operands:
        return Operands(tokens, self.code, self.linker.symbols.named, self.registers)

    def define(self, name: str, value: Typed) -> None:
        if name in self.registers:
            raise Malformed(f"%{name} is defined twice")
        self.registers[name] = value

    def edge(self, name: str) -> Block:
        """The block to jump to for this label, which first gives any phis there their values."""
        label, code = self.labels.get(name), self.code
        if label is None or label.entry is code.function.blocks[0]:
            raise Malformed(f"there is no label %{name} to go to")
        if label.phis is None:
            label.phis = [*map(self._phi, label.phi_lines)]
            self.reached.append(label)
        if not label.phis:
            return label.entry
        origin, edge = code.block, code.start(Block())
        moves: list[tuple[Num, Num]] = []
        for phi in label.phis:
            if self.current.name not in phi.sources:
                raise Malformed(f"a phi of %{name} has no value for %{self.current.name}")
            source = self.operands(phi.sources[self.current.name].again()).value(phi.value.type)
            moves += zip(phi.value.parts, source.parts, strict=True)
        # All the phis take their values at once, so one that another reads is copied first.
        assigned = {target.value for target, _ in moves}
        moves = [(target, code.variable(part) if part.value in assigned else part) for target, part in moves]
        for target, part in moves:
            target.assign(part)
        code.jump(label.entry)
        code.block = origin
        return edge

    def _phi(self, line: Line) -> Phi:
        with self.index.reading(line):
            tokens = self.index.tokens(line.text)
            name = tokens.name("%")
            tokens.expect("=", "phi")
            tokens.accept_any(FLAGS)
            phi = Phi(fresh(self.code, tokens.type()), {})
            for _ in tokens.items(""):
                tokens.expect("[")
                source = tokens.up_to_comma()
                phi.sources[tokens.name("%")] = source
                tokens.expect("]")
            self.define(name, phi.value)
            return phi
