"""Declare an instruction as a function that reads the rest of its statement, and gives its value if any."""

from __future__ import annotations

from collections.abc import Callable

from gpusync.frontends.llvm.frame import Frame
from gpusync.frontends.llvm.operands import Operands
from gpusync.frontends.llvm.tokens import Tokens
from gpusync.frontends.llvm.values import Typed


class Statement(Operands):
    def __init__(self, frame: Frame, result: str, opcode: str, tokens: Tokens) -> None:
        super().__init__(tokens, frame.code, frame.linker.symbols.named, frame.registers)
        self.frame = frame
        self.result = result
        """The name of the register that the statement defines, if it defines one."""
        self.opcode = opcode
        self.skip_flags()


Meaning = Callable[[Statement], Typed | None]
INSTRUCTIONS: dict[str, Meaning] = {}


def means(*opcodes: str) -> Callable[[Meaning], Meaning]:
    def register(meaning: Meaning) -> Meaning:
        INSTRUCTIONS.update(dict.fromkeys(opcodes, meaning))
        return meaning

    return register
