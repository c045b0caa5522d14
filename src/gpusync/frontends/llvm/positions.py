"""Turn the `!dbg` locations of instructions into spans."""

from __future__ import annotations

import functools
import os
import re

from gpusync.frontends.llvm.index import Index
from gpusync.frontends.llvm.tokens import name_of
from gpusync.frontends.sources import source_file
from gpusync.ir.source import HIP, OPENCL, Span

_FIELD = re.compile(
    r'\b(line|column|scope|inlinedAt|file|filename|directory): (\d{1,9}\b|!\d+|"[^"]*")', re.ASCII
)
_LANGUAGE = re.compile(r"!DICompileUnit\(language: DW_LANG_(?:(OpenCL)|HIP|C_plus_plus)")
_BODY = "__clang_ocl_kern_imp_"
"""clang moves an OpenCL kernel's body to a function with this prefix. That call is not in the source."""
_DEEPEST = 100
"""Of a longer chain of inlined calls, the outermost calls and the instruction itself are kept."""


class Positions:
    def __init__(self, index: Index, text: str) -> None:
        language = _LANGUAGE.search(text)
        self._dialect = "" if not language else OPENCL if language[1] else HIP
        self._index = index
        kernels = (
            each.header.text for name, each in index.functions.items() if _BODY + name in index.functions
        )
        self._stubs = {node for header in kernels for node in re.findall(r"!dbg (!\d+)", header)}
        self._fields = functools.cache(lambda node: dict(_FIELD.findall(index.metadata(node))))
        self._file = functools.cache(self._file_of)
        self._spans: dict[Span | None, dict[str, tuple[Span | None, int]]] = {}

    def within(self, caller: Span | None) -> FunctionPositions:
        return FunctionPositions(self, caller, self._spans.setdefault(caller, {}))

    def own_span(self, node: str, caller: Span | None) -> Span | None:
        """Where a location or a subprogram is, if the compiler has kept that."""
        fields = self._fields(node)
        line, column = (fields.get(key, "") for key in ("line", "column"))
        file = self._file(node if "file" in fields else fields.get("scope", ""))
        if not (file and line.isdecimal() and int(line)):
            return None
        path, is_library = source_file(file)
        start = max(int(column) - 1, 0) if column.isdecimal() else 0
        return Span(path, int(line), start, caller=caller, library=is_library, dialect=self._dialect)

    def inlined_at(self, node: str) -> str:
        call = str(self._fields(node).get("inlinedAt", ""))
        return "" if self._fields(call).get("scope") in self._stubs else call

    def _file_of(self, scope: str) -> str:
        fields = self._fields(self._fields(scope).get("file", ""))
        return os.path.join(*(name_of(fields.get(key, '""')) for key in ("directory", "filename")))


class FunctionPositions:
    """The spans in one copy of a function, which all lead back to its caller."""

    def __init__(
        self, module: Positions, caller: Span | None, known: dict[str, tuple[Span | None, int]]
    ) -> None:
        self._module, self._caller, self._known = module, caller, known

    def at(self, node: str) -> Span | None:
        """Code at line 0 was merged or hoisted, and counts as part of the call that it was inlined at."""
        unknown: dict[str, None] = {}
        while node and node not in self._known and node not in unknown:
            unknown[node] = None
            node = self._module.inlined_at(node)
        span, depth = self._known.get(node, (None, 0))
        for each in reversed(unknown):
            caller = span.caller if span and depth == _DEEPEST else span
            if own := self._module.own_span(each, caller or self._caller):
                span, depth = own, min(depth + 1, _DEEPEST)
            self._known[each] = span, depth
        return span
