"""The shapes of a kernel's arrays as their author wrote them. PTX declares each as so many bytes."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Iterator

from gpusync.ir.program import Program, Variable
from gpusync.ir.types import Space
from gpusync.loading.arguments.declarations import C_TYPES
from gpusync.loading.cpp.source import CppSource, looked_up
from gpusync.loading.cpp.variables import PARAMETERS, declarations_of

_MEMORY_SPACE = re.compile(r"\b__(shared|device|constant)__\b")


def with_shapes(program: Program, source: str | None) -> Program:
    """Give each array its shape, so that reports can say `tile[2, 1]`, if its declarations agree on one."""
    uses = {each.variable: each.span.user.file for each in program.instructions() if each.variable}
    for variable, file in uses.items():
        if variable.space is not Space.LOCAL and variable.element_size == 1 and not variable.shape:
            question = "shape", variable.name, variable.size
            if layout := looked_up(file, source, question, functools.partial(_agreed_layout, variable)):
                variable.element_size, variable.shape = layout
    return program


def _agreed_layout(variable: Variable, source: CppSource) -> tuple[int, tuple[int, ...]] | None:
    layouts = set(_layouts(variable, source))
    return layouts.pop() if len(layouts) == 1 else None


def _layouts(variable: Variable, source: CppSource) -> Iterator[tuple[int, tuple[int, ...]] | None]:
    """The element size and shape in each declaration that may be the variable's, or None if unknown."""
    for array in declarations_of(source, variable.name):
        in_memory = _MEMORY_SPACE.search(source.code, source.start_of(array.node), array.node.end_byte)
        if not in_memory or array.symbols[-1:] != ["[]"]:
            continue
        dtype = C_TYPES.get(array.base) if set(array.symbols) == {"[]"} else None
        sizes = (layer.node.child_by_field_name("size") for layer in reversed(array.layers))
        rows, *inner = (_length(source.text_of(size), source) if size else 0 for size in sizes)
        if not (dtype and variable.size and all(inner)):
            yield None
            continue
        fitting, left_over = divmod(variable.size, dtype.size * math.prod(inner))
        if not left_over and rows in (0, fitting):
            yield dtype.size, (fitting, *inner)


def _length(text: str, source: CppSource) -> int:
    """The value of a sum of numbers and of constants with one definition, or 0 for anything else."""
    total = 0
    for term in map(str.strip, text.split("+")):
        defined = _definitions(term, source) if term.isidentifier() else [term]
        if len(defined) != 1 or not re.fullmatch(r"[1-9]\d*", defined[0]):
            return 0
        total += int(defined[0])
    return total


def _definitions(name: str, source: CppSource) -> list[str]:
    """The text of each value that the file gives a name. It is empty for a template's parameter."""
    values = [None if each.node.type in PARAMETERS else each.value for each in declarations_of(source, name)]
    enumerators = (node.parent for node in source.named(name) if node.prev_sibling is None)
    values += [
        each.child_by_field_name("value") for each in enumerators if each and each.type == "enumerator"
    ]
    return [*source.macros.get(name, ()), *(source.text_of(value) if value else "" for value in values)]
