"""Translate one function, statement by statement.

A block is translated only after one that leads to it, so each register is defined before it is used, and what
follows a constant branch's other arm is never read. The result has its blocks in the order of the text.
"""

from __future__ import annotations

from typing import cast

from gpusync.frontends.llvm import accesses
from gpusync.frontends.llvm.frame import Frame
from gpusync.frontends.llvm.index import Line
from gpusync.frontends.llvm.instructions import INSTRUCTIONS
from gpusync.frontends.llvm.instructions.table import Statement
from gpusync.frontends.llvm.linker import Instance, Linker
from gpusync.frontends.llvm.operands import UNREACHED, address_of
from gpusync.frontends.llvm.signatures import signature
from gpusync.frontends.llvm.sums import mark_sums
from gpusync.frontends.llvm.types import AddressSpace, pointer
from gpusync.frontends.llvm.values import Typed
from gpusync.frontends.llvm.volatiles import order_dependent_stores
from gpusync.frontends.refusals import Checkpoint, Malformed, OutOfBounds, Unsupported
from gpusync.frontends.tidying import tidy
from gpusync.ir.layout import RAW
from gpusync.ir.numbers import Num, Place
from gpusync.ir.ops import Op
from gpusync.ir.program import Block, Register, Variable
from gpusync.ir.source import Span
from gpusync.ir.types import Pointer, Space

_TERMINATORS = ("br", "switch", "ret", "unreachable", "indirectbr", "invoke", "callbr", "resume")
_NOT_MODELLED = ("indirectbr", "invoke", "callbr", "resume", "landingpad", "va_arg")
_BEFORE_CALL = ("tail", "musttail", "notail")
_LOCAL_ALIGNMENT = 128
"""The alignment of `long16`, the widest type that a `__local` parameter may be cast to."""


def translate(instance: Instance, linker: Linker) -> None:
    with linker.index.reading(linker.index.functions[instance.name].header):
        _Translation(Frame(instance, linker)).run()
    tidy(instance.function)
    mark_sums(instance.function)
    order_dependent_stores(instance.function)


class _Translation:
    def __init__(self, frame: Frame) -> None:
        self.frame = frame
        self.code = frame.code
        self.positions = frame.linker.positions.within(frame.instance.caller)
        self.has_lines = "!dbg" in frame.header.metadata

    def run(self) -> None:
        frame, code, blocks = self.frame, self.code, self.code.function.blocks
        code.span = code.function.span
        if frame.instance is frame.linker.kernel:
            self._enter_kernel()
        else:
            self._enter_function()
        while frame.reached:
            label = frame.current = frame.reached.pop()
            first = 0 if label.entry is blocks[0] else len(blocks)
            if first:
                code.start(label.entry)
            self._block(label.lines)
            label.blocks = blocks[first:]
        code.function.blocks = [block for label in frame.labels.values() for block in label.blocks]

    def _enter_kernel(self) -> None:
        frame, code = self.frame, self.code
        packed = cast(Register, code.convert(code.value(Op.PARAMETERS, RAW), Pointer(Space.LOCAL)))
        declared = signature(frame.index, frame.instance.name)
        start = Num(code, code.address(packed).value, Place(packed, declared.size))
        for (name, type_, attributes), slot in zip(frame.header.parameters, declared.parameters, strict=True):
            address = Typed(pointer(AddressSpace.CONSTANT), [start + slot.offset])
            if attributes.by_reference:
                frame.define(name, Typed(type_, address.parts))
            elif slot.declared and slot.is_local_memory:
                memory = Variable(slot.declared[0], Space.SHARED, None, _LOCAL_ALIGNMENT, span=code.span)
                frame.define(name, Typed(type_, [address_of(code, memory)]))
            else:
                frame.define(name, accesses.load(address, type_, slot.alignment))

    def _enter_function(self) -> None:
        frame, code = self.frame, self.code
        passed = iter(code.function.parameters)
        for name, type_, attributes in frame.header.parameters:
            value = Typed(type_, [Num(code, next(passed)) for _ in type_.leaves])
            if copied := attributes.by_value:
                own = accesses.allocate(code, name, copied, copied.alignment)._replace(type=type_)
                accesses.copy(own, value, own.one.like(copied.size), copied.alignment)
                value = own
            frame.define(name, value)

    def _block(self, lines: list[Line]) -> None:
        index, opcode = self.frame.index, ""
        for line in lines:
            if opcode in _TERMINATORS:
                raise index.error(f"an instruction follows the `{opcode}` that ends its block", line)
            with index.reading(line):
                opcode = self._statement(line)
        if opcode not in _TERMINATORS:
            raise Malformed(f"the block %{self.frame.current.name} does not end in a branch or a return")

    def _statement(self, line: Line) -> str:
        """Gives the opcode. After a statement that fails, the rest of its block is kept but never reached."""
        frame, code = self.frame, self.code
        tokens, result = frame.index.tokens(line.text), None
        if tokens.peek(1) == "=":
            result = tokens.name("%")
            tokens.next()
        tokens.accept_any(_BEFORE_CALL)
        opcode = tokens.next()
        if not self.has_lines:
            code.span = Span(frame.index.file, line.number, caller=frame.instance.caller)
        elif "!dbg" in tokens.metadata:
            code.span = self.positions.at(tokens.metadata["!dbg"]) or code.span
        if code.terminated:
            code.start(Block())
        start = Checkpoint(code)
        try:
            if opcode in _NOT_MODELLED:
                raise Unsupported(f"the instruction `{opcode}`")
            if opcode not in INSTRUCTIONS:
                raise Malformed(f"there is no instruction `{opcode[:40]}`")
            value = INSTRUCTIONS[opcode](Statement(frame, result or "", opcode, tokens))
            tokens.finish()
        except (Unsupported, OutOfBounds) as error:
            start.replace_with_failure(error, frame.linker.unmodelled)
            value = UNREACHED
        if result is not None:
            if value is None:
                raise Malformed(f"this `{opcode}` gives no value for %{result}")
            frame.define(result, value)
        return opcode
