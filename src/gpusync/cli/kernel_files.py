"""From a file named on the command line to its kernels. A new language is one more case in `kernels_in`."""

from __future__ import annotations

import ast
import contextlib
import io
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from gpusync.runtime.kernel import Kernel, PythonKernel
from gpusync.runtime.launch import Plan, diverted


class Build(NamedTuple):
    """What a compiler needs besides the file."""

    arch: str = "sm_90"
    defines: Sequence[str] = ()
    includes: Sequence[Path] = ()
    flags: Sequence[str] = ()


class Parameter(NamedTuple):
    name: str
    declaration: str
    """As the signature shows it."""
    example: str
    """An `--arg` to start from. Empty if the parameter has a default."""


class Entry(NamedTuple):
    kernel: Kernel
    parameters: Sequence[Parameter]


class Kernels(NamedTuple):
    names: Sequence[str]
    find: Callable[[str], Entry]
    """Takes what the user gave as `--kernel`, and raises LookupError if that is not exactly one kernel."""


def kernels_in(path: Path, build: Build) -> Kernels:
    if path.suffix == ".py":
        return _python_kernels(path, build)
    raise ValueError(f"cannot read kernels from {path}: its name must end in .py")


@contextlib.contextmanager
def as_program(path: Path, arguments: Sequence[str]) -> Iterator[None]:
    """Give a Python file the arguments and the import path that `python` would."""
    saved = sys.argv, sys.path[:]
    sys.argv = [str(path), *arguments]
    sys.path.insert(0, str(path.resolve().parent))
    try:
        yield
    finally:
        sys.argv, sys.path[:] = saved


def _python_kernels(path: Path, build: Build) -> Kernels:
    if build.defines or build.includes or build.flags:
        raise ValueError(f"-D, -I and compiler flags are for CUDA C++, and {path} is Python")

    found = {name: value for name, value in _definitions(path).items() if isinstance(value, PythonKernel)}

    def find(name: str) -> Entry:
        return Entry(found[name], list(_python_parameters(found[name])))

    return Kernels(list(found), find)


def _definitions(path: Path) -> dict[str, object]:
    """Import a file with its launches left out, since one of them may be the very one that hangs."""
    module = sys.modules["__gpusync_check__"] = ModuleType("__gpusync_check__")
    module.__file__ = str(path)
    skipped: list[Plan] = []
    try:
        with as_program(path, ()), diverted(skipped.append), contextlib.redirect_stdout(io.StringIO()):
            exec(compile(path.read_bytes(), str(path), "exec", dont_inherit=True), vars(module))
    except Exception:
        # What follows a launch may well test its results.
        if not skipped:
            raise
    return vars(module)


def _python_parameters(kernel: PythonKernel) -> Iterator[Parameter]:
    """The source shows which parameters are arrays, though not their types."""
    nodes = ast.walk(kernel.definition.tree)
    operands = [operand for node in nodes for operand in _arithmetic_operands(node)]
    numbers = {operand.id for operand in operands if isinstance(operand, ast.Name)}
    for name, parameter in kernel.definition.signature.parameters.items():
        example = "1024" if name in numbers else "int32[1024]"
        required = parameter.default is parameter.empty and parameter.kind is not parameter.VAR_POSITIONAL
        yield Parameter(name, str(parameter.replace(annotation=parameter.empty)), example if required else "")


def _arithmetic_operands(node: ast.AST) -> list[ast.expr]:
    match node:
        case ast.BinOp(left, _, right):
            return [left, right]
        case ast.Compare(left, _, others):
            return [left, *others]
        case ast.Call(ast.Name("range"), bounds):
            return bounds
    return []
