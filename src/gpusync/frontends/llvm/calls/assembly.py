"""Inline assembly, of which only waits, barriers and hints are modelled."""

from __future__ import annotations

import re
from collections.abc import Sequence

from gpusync.frontends.llvm.calls.table import Call
from gpusync.frontends.llvm.values import Typed, gathered
from gpusync.frontends.refusals import Unsupported

_HINTS = ("s_nop", "s_setprio", "v_nop")


def run(call: Call, text: str, constraints: Sequence[str]) -> Typed:
    for statement in re.sub(r"(;|//).*", "", text).split("\n"):
        if (words := statement.split()) and words[0] not in _HINTS:
            raise Unsupported(f"the assembly instruction {words[0]}")
    return _unchanged(call, constraints)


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
