"""Tell which language a place in the user's source is written in."""

from __future__ import annotations

import ast
import re

from gpusync.checker.fixes.edits import Edit
from gpusync.checker.fixes.spelling.cuda import Cuda
from gpusync.checker.fixes.spelling.generated import Generated
from gpusync.checker.fixes.spelling.hip import Hip
from gpusync.checker.fixes.spelling.host import Host
from gpusync.checker.fixes.spelling.language import Language, Spelling
from gpusync.checker.fixes.spelling.numba import Numba
from gpusync.checker.fixes.spelling.opencl import OpenCl
from gpusync.checker.fixes.spelling.ptx import Ptx
from gpusync.checker.fixes.spelling.python import Python
from gpusync.checker.fixes.spelling.triton import Triton
from gpusync.checker.fixes.statements import is_ptx, python_nodes, python_tree
from gpusync.checker.patches import Change
from gpusync.checker.run.sites import Site
from gpusync.checker.source import source_lines, written_at
from gpusync.ir.source import HIP, OPENCL, Span, extension
from gpusync.loading.cpp.functions import is_host_code
from gpusync.loading.cpp.source import parse

_GENERATORS = re.compile(r"(wp|warp|tilelang|T)\.")


def language_at(at: Span) -> Language:
    text = "\n".join(source_lines(at.file))
    tree = python_tree(text) if text.strip() else None
    if tree is None:
        if is_ptx(text) or extension(at.file) == ".ptx":
            return Ptx(at)
        if at.dialect == HIP:
            return Hip(at)
        if at.dialect == OPENCL:
            return OpenCl(at)
        if extension(at.file) == ".ll":
            return Generated(at)
        # In C++, only the span of a whole statement, next to which a new one goes, has an end.
        on_host = is_host_code(parse(text).showing(at.line), at.line, at_start=bool(at.end_line))
        return Host(at) if on_host else Cuda(at)
    # One Python file may hold kernels of several kinds; their decorators tell them apart.
    functions = (node for node in python_nodes(text) if isinstance(node, ast.FunctionDef))
    around = (node for node in functions if node.lineno <= at.line <= (node.end_lineno or 0))
    decorators = [ast.unparse(decorator) for node in around for decorator in node.decorator_list]
    if not at.end_column and any(map(_GENERATORS.match, decorators)):
        return Generated(at)
    for names in (" ".join(name for name in decorators if "jit" in name), text):
        if not at.end_column and "triton" in names:
            return Triton(at)
        if not at.end_column and ("numba" in names or "cuda.jit" in names):
            return Numba(at)
        if any(name.partition("(")[0].endswith(("kernel", "function")) for name in decorators):
            break
    return Python(at)


def nearest(edit: Edit) -> Edit:
    return language_at(edit.at).nearest(edit)


def spell(edit: Edit) -> Spelling | None:
    return language_at(edit.at).spell(edit)


def language_of(site: Site) -> Language:
    return language_at(written_at(site.span))


def changes_for(edit: Edit) -> tuple[Change, ...]:
    spelling = spell(edit)
    return spelling.changes if spelling else ()
