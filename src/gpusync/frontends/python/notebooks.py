"""Find the source of a function that was defined under one of IPython's cell magics, such as `%%time`.

A magic compiles its cell's body under a name that has no source. The line cache has only the call that the
cell was turned into, with the body as a string.
"""

from __future__ import annotations

import ast
import contextlib
import linecache
import sys
from collections.abc import Iterator
from types import CodeType, FunctionType

from gpusync.ir.source import remembered

_MAGIC = "get_ipython().run_cell_magic("


def restore_source(function: FunctionType) -> None:
    """Find the cell that defined the function, and give the function a file name that leads to its text."""
    code, ipython = function.__code__, sys.modules.get("IPython")
    if not (shell := ipython and ipython.get_ipython()):
        return
    for body in map(shell.transform_cell, _bodies_of_magics()):
        # The body of a magic need not be Python.
        with contextlib.suppress(SyntaxError):
            if code in nested_codes(shell.compile(body, code.co_filename, "exec")):
                function.__code__ = code.replace(co_filename=remembered(body, "cell"))
                return


def _bodies_of_magics() -> Iterator[str]:
    """The bodies of the cell magics that have run, latest first."""
    for entry in reversed(list(linecache.cache.values())):
        match entry:
            case (_, _, [str(line)], _) if line.startswith(_MAGIC):
                with contextlib.suppress(SyntaxError):
                    match ast.parse(line, mode="eval").body:
                        case ast.Call(args=[_, _, ast.Constant(str(body))]):
                            yield body


def nested_codes(code: CodeType) -> Iterator[CodeType]:
    """This code, and that of every function and class in it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_codes(constant)
