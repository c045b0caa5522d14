"""The shapes of a kernel's arrays as their author wrote them. PTX declares each as so many bytes."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Iterator

from gpusync.ir.program import Program, Variable
from gpusync.ir.types import Space
from gpusync.loading.declarations import C_TYPES, code_lines

_QUALIFIERS = re.compile(r"\b(volatile|const|static|(alignas|__align__)\(([^()]|\([^()]*\))*\))(?!\w)")


def with_shapes(program: Program, source: str | None) -> Program:
    """Let reports say `tile[2, 1]`, wherever the declarations of that name and size agree."""
    code_in = functools.cache(lambda file: _QUALIFIERS.sub("", "\n".join(code_lines(file, source))))
    uses = {each.variable: each.span.user.file for each in program.instructions() if each.variable}
    for variable, file in uses.items():
        if variable.space is not Space.LOCAL and variable.element_size == 1 and not variable.shape:
            layouts = set(_layouts(variable, code_in(file)))
            if len(layouts) == 1 and (layout := layouts.pop()):
                variable.element_size, variable.shape = layout
    return program


def _layouts(variable: Variable, code: str) -> Iterator[tuple[int, tuple[int, ...]] | None]:
    """The element size and shape in each declaration that may be its own, or None where they are unknown."""
    declarators = rf"(?:\w+[^;(){{]*,\s*)?{re.escape(variable.name)}\s*((?:\[[^\]]*\]\s*)+)"
    for type_, brackets in re.findall(rf"__(?:shared|device|constant)__\s([\w\s:<>]+)\s{declarators}", code):
        dtype = C_TYPES.get(" ".join(type_.split()))
        rows, *inner = (_length(text, code) for text in re.findall(r"\[([^\]]*)\]", brackets))
        if not (dtype and variable.size and all(inner)):
            yield None
            continue
        fitting, left_over = divmod(variable.size, dtype.size * math.prod(inner))
        if not left_over and rows in (0, fitting):
            yield dtype.size, (fitting, *inner)


def _length(text: str, code: str) -> int:
    """A sum of numbers and of constants with one definition. 0 if it is anything else."""
    total = 0
    for term in map(str.strip, text.split("+")):
        name = re.escape(term)
        defined = re.findall(rf"#\s*define\s+{name}\s+(.*)|\b{name}\s*=([^=;,]*)[;,]", code)
        value = "".join(defined[0]).strip() if len(defined) == 1 else term
        if not re.fullmatch(r"[1-9]\d*", value):
            return 0
        total += int(value)
    return total
