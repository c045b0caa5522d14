"""Inline assembly, of which only waits, barriers, hints and a plain move are modelled."""

from __future__ import annotations

import re
from collections.abc import Sequence

from gpusync.frontends.llvm.calls import synchronization, waits
from gpusync.frontends.llvm.calls.table import Call
from gpusync.frontends.llvm.values import Typed, gathered
from gpusync.frontends.refusals import Unsupported
from gpusync.ir.types import uint32

_HINTS = ("s_nop", "s_setprio", "v_nop", "s_sleep")
_MOVE = re.compile(r"v_mov_b(32|64)(_e32|_e64)?\s+\$0\s*,\s*\$1")
_SYNCHRONIZES = re.compile(r"s_wait(cnt)?(_\w+)?|s_barrier(_signal|_wait)?")


def run(call: Call, text: str, constraints: Sequence[str]) -> Typed:
    clobbers_memory = "~{memory}" in constraints
    lines = re.sub(r"(;|//).*", "", text).lower().split("\n")
    statements = [[*line.split(None, 1), ""][:2] for line in lines if line.strip()]
    if _MOVE.fullmatch("\n".join(lines).strip()) and len(call.arguments) == 1:
        statements, constraints = [], ["=v", "0"]  # The output is the input, as if the two were tied.
    for name, _ in statements:
        if name not in _HINTS and not _SYNCHRONIZES.fullmatch(name):
            raise Unsupported(f"the assembly instruction {name}")
    result = _unchanged(call, constraints)
    if clobbers_memory:
        waits.clobber_memory(call)
    for name, written in statements:
        if name not in _HINTS:
            _synchronize(call, name, _with_constants(call, written, constraints), clobbers_memory)
    if clobbers_memory:
        waits.keep_after_barrier(call)
    return result


def _synchronize(call: Call, name: str, operands: str, clobbers_memory: bool) -> None:
    if name.startswith("s_wait"):
        waits.wait_in_assembly(call, name, operands, clobbers_memory)
    elif name == "s_barrier":
        synchronization.meet_block(call)
    else:
        synchronization.meet_in_halves(call, name.rpartition("_")[2], uint32.wrap(waits.number(operands)))


def _with_constants(call: Call, text: str, constraints: Sequence[str]) -> str:
    """Write out the operands, such as `$0`, that are constants."""
    outputs = sum(each.startswith("=") for each in constraints)
    inputs = enumerate(call.arguments, outputs)
    known = {str(at): each.one.constant for at, each in inputs if len(each.parts) == 1}
    return re.sub(r"\$\{?(\d+)(?::\w\})?", lambda match: str(known.get(match[1])), text)


def _unchanged(call: Call, constraints: Sequence[str]) -> Typed:
    """The outputs of assembly that writes no register, each of which must be tied to an input."""
    inputs = [each for each in constraints if each and each[0] not in "=~"]
    tied = dict(zip(inputs, call.arguments, strict=False))
    outputs = [tied.get(str(number)) for number in range(sum(each.startswith("=") for each in constraints))]
    given = [output for output in outputs if output]
    leaves = [leaf for output in given for _, leaf in output.type.leaves]
    if len(given) < len(outputs) or leaves != [leaf for _, leaf in call.result.leaves]:
        raise Unsupported("assembly that leaves an output unset")
    return gathered(call.result, (output.parts for output in given))
