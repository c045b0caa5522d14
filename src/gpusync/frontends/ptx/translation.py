"""Translate one function, statement by statement."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import cast

from gpusync.frontends.ptx import instructions, parser
from gpusync.frontends.ptx.forms import Meaning, look_up
from gpusync.frontends.ptx.frame import Frame, Parameter, Scope, Slot
from gpusync.frontends.ptx.linker import LOCAL, Instance, Linker, passed_size
from gpusync.frontends.ptx.operation import Operation
from gpusync.frontends.ptx.positions import Positions
from gpusync.frontends.ptx.repeated_calls import attribute_to_calls
from gpusync.frontends.ptx.scanner import NAME, Statement
from gpusync.frontends.ptx.signatures import signature
from gpusync.frontends.ptx.symbols import reading
from gpusync.frontends.ptx.syntax import Declaration, Operand
from gpusync.frontends.ptx.wgmma_registers import RegisterWatch, is_watched
from gpusync.frontends.refusals import NOT_MODELLED, Checkpoint, Malformed, OutOfBounds, Unsupported
from gpusync.frontends.tidying import tidy
from gpusync.ir.layout import RAW
from gpusync.ir.numbers import Num, Place, join
from gpusync.ir.ops import Op
from gpusync.ir.program import Block, Register
from gpusync.ir.source import Span

_WITHOUT_EFFECT = (".pragma", ".callprototype", ".calltargets")


def translate(instance: Instance, linker: Linker) -> None:
    _Translation(instance, linker).run()
    attribute_to_calls(instance.function)
    tidy(instance.function)


class _Translation:
    def __init__(self, instance: Instance, linker: Linker) -> None:
        self.frame = Frame(instance, linker)
        self.code = self.frame.code
        self.index = linker.symbols.index
        self.positions = Positions(self.index, instance.caller)
        self.last_label = ""
        self.watch = RegisterWatch(self.frame) if is_watched(self.frame) else None

    def run(self) -> None:
        frame, code = self.frame, self.code
        code.span = code.function.span
        with reading(self.index, self.index.functions[frame.instance.name].header.line):
            if frame.instance is frame.linker.kernel:
                self._enter_kernel()
            else:
                self._enter_function()
        self._open_scope(-1)
        for position, statement in enumerate(frame.body.statements):
            try:
                self._statement(position, statement)
            except (Malformed, Unsupported) as error:
                message = str(error) if isinstance(error, Malformed) else f"{error}{NOT_MODELLED}"
                prefix = f"{statement.opcode}: " if statement.opcode else ""
                raise self.index.error(prefix + message, statement.line) from None
        instructions.control.leave(frame)
        if self.watch:
            self.watch.add_tests()

    def _enter_kernel(self) -> None:
        frame, code = self.frame, self.code
        parameters = cast(Register, code.convert(code.value(Op.PARAMETERS, RAW), LOCAL))
        declared = signature(frame.symbols, frame.instance.name)
        for parameter in declared.parameters:
            frame.scopes[-1].symbols[parameter.name] = Place(parameters, declared.size, parameter.offset)

    def _enter_function(self) -> None:
        frame = self.frame
        header, passed = frame.symbols.header(frame.instance.name), iter(self.code.function.parameters)
        for result in header.results:
            if passed_size(result) > 8:
                frame.scopes[-1].symbols[result.name] = Place(next(passed), passed_size(result))
            else:
                frame.results.append(self._small(result))
        for parameter in header.parameters:
            if passed_size(parameter) > 8:
                frame.scopes[-1].symbols[parameter.name] = Place(next(passed), passed_size(parameter))
            else:
                instructions.control.receive(self._small(parameter), Num(self.code, next(passed)))

    def _small(self, declaration: Declaration) -> Slot | Parameter:
        self.frame.declare(declaration, self.code.span)
        symbol = self.frame.find(declaration.name)
        if not isinstance(symbol, Slot | Parameter):
            raise Malformed(f"{declaration.name} must be a .param or a scalar .reg")
        if isinstance(symbol, Slot):
            symbol.once = False
        return symbol

    def _open_scope(self, position: int) -> None:
        body = self.frame.body
        labels = [label for label in body.labels.get(position, ()) if label in body.targets]
        self.frame.scopes.append(Scope(labels={label: Block() for label in labels}))

    def _statement(self, position: int, statement: Statement) -> None:
        kind, text = statement.kind, statement.text
        if kind == "instruction":
            self.code.span = self.positions.take(statement)
            self._guarded(position, statement)
        elif kind == "loc":
            self.positions.follow(self.frame.body.statements, position)
        elif kind == "label":
            self._label(text)
        elif kind == "{":
            self._open_scope(position)
        elif kind == "}":
            if len(self.frame.scopes) == 2:
                raise Malformed("this brace closes nothing")
            self.frame.scopes.pop()
        elif text.startswith(".branchtargets"):
            self.frame.scopes[-1].tables[self.last_label] = re.findall(NAME, text)[1:]
        elif not text.startswith(_WITHOUT_EFFECT):
            for declaration in parser.declarations(text):
                self.frame.declare(declaration, Span(self.index.file, statement.line))

    def _label(self, name: str) -> None:
        self.last_label = name
        if block := self.frame.scopes[-1].labels.get(name):
            if block.instructions or block is self.code.block:
                raise Malformed(f"the label {name} is defined twice")
            self.code.jump(block)
            self.code.start(block)

    def _guarded(self, position: int, statement: Statement) -> None:
        code = self.code
        form, meanings = look_up(statement.opcode)
        op = Operation(self.frame, form, position)
        condition = op.predicate(parser.operand(statement.guard)) if statement.guard else None
        if condition is None:
            self._instruction(op, meanings, statement)
        elif form.mnemonic == "bra" and meanings:
            code.branch(condition.value, self.frame.label(statement.text), following := Block())
            code.start(following)
        else:
            with code.when(condition.value):
                self._instruction(op, meanings, statement)
        if code.terminated:
            code.start(Block())

    def _instruction(self, op: Operation, meanings: Sequence[Meaning], statement: Statement) -> None:
        code = self.code
        start = Checkpoint(code)
        try:
            if not meanings:
                raise Unsupported(statement.opcode)
            operands = [*map(parser.operand, parser.split_operands(statement.text))]
            _apply(op, meanings, operands)
            if self.watch:
                self.watch.note(op, operands, start.block, start.written)
        except (Unsupported, OutOfBounds) as error:
            where = f" (line {statement.line} of the PTX)" if code.span.file != self.index.file else ""
            start.replace_with_failure(error, self.frame.linker.unmodelled, where)


def _apply(op: Operation, meanings: Sequence[Meaning], operands: list[Operand]) -> None:
    meaning = next((meaning for meaning in meanings if len(operands) in meaning.operand_counts), None)
    if meaning is None:
        raise Malformed(f"expected {meanings[0].operand_counts.start} operands, but found {len(operands)}")
    if meaning.operand_types is None:
        meaning.function(op, *operands)
        return
    result_type, *types = meaning.types_for(op.form)
    sources = [op.elements(operand, type_) for operand, type_ in zip(operands[1:], types, strict=True)]
    results = [cast(Num, meaning.function(op.form, *elements)) for elements in zip(*sources, strict=True)]
    op.write(operands[0], join(results) if len(results) > 1 else results[0], result_type)
