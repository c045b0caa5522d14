"""From a file named on the command line to its kernels. A new language is one more case in `kernels_in`."""

from __future__ import annotations

import ast
import contextlib
import io
import os
import shlex
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple

from gpusync.cli.scripts import as_program
from gpusync.frontends.python.definitions import Definition
from gpusync.ir.source import CompileError, extension
from gpusync.loading.compilers.builds import Options
from gpusync.runtime.launch.kernel import Kernel, PythonKernel
from gpusync.runtime.launch.launch import Plan, diverted

if TYPE_CHECKING:
    from gpusync.loading.kernel import ModuleKernel

_TRITON_OPTIONS = ("num_warps", "num_stages", "num_ctas")


class Parameter(NamedTuple):
    name: str
    declaration: str
    """As the signature shows it."""
    example: str
    """An `--arg` to start from. Empty if the parameter has a default."""


class FoundKernel(NamedTuple):
    kernel: Kernel
    parameters: Sequence[Parameter]
    block: str | None = None
    """The default for `--block`, if the kernel decides its own block size."""
    options: Sequence[str] = ()
    """Keywords that its launch takes besides the parameters."""


class Kernels(NamedTuple):
    names: Sequence[str]
    find: Callable[[str], FoundKernel]
    """Takes what the user gave as `--kernel`, and raises LookupError if that is not exactly one kernel."""


def kernels_in(path: Path, build: Options, wanted: str | None = None) -> Kernels:
    """`wanted` is the kernel that will be asked for. Knowing it saves compiling a template twice."""
    if extension(path) == ".py":
        return _python_kernels(path, build)
    from gpusync.loading import api, names

    if path.suffix.lower() not in api.SUFFIXES:
        command = shlex.join(["gpusync", "run", os.path.join(os.curdir, path)])
        raise ValueError(
            f"cannot tell what {path} holds: Python ends in .py, {api.LANGUAGES}. "
            f"If it is a program, try `{command}`"
        )
    is_template = wanted and names.is_instance(wanted) and extension(path) not in (".ptx", ".ll")
    try:
        module = api.module_in(path, build, [wanted] if wanted and is_template else [])
    except CompileError:
        if not is_template:
            raise
        # The file may launch this template itself, under a longer name than was given.
        module = api.module_in(path, build)

    return Kernels(module.kernels, lambda name: _module_entry(module[name]))


def _module_entry(kernel: ModuleKernel) -> FoundKernel:
    from gpusync.loading.example_arguments import example

    entry, block = kernel.entry, kernel.entry.signature.block
    parameters = [Parameter(each.name, str(each), example(entry, each)) for each in entry.parameters]
    return FoundKernel(kernel, parameters, ",".join(map(str, block)) if block else None)


def _python_kernels(path: Path, build: Options) -> Kernels:
    if build.defines or build.includes or build.flags:
        raise ValueError(f"-D, -I and compiler flags are for C++, and {path} is Python")

    defined = _definitions(path)
    found: dict[str, Kernel] = {
        name: value for name, value in defined.items() if isinstance(value, PythonKernel)
    }
    if any(library in sys.modules for library in ("triton", "numba", "cupy")):
        from gpusync.loading.api import foreign_kernel

        found |= {name: kernel for name, value in defined.items() if (kernel := foreign_kernel(value, build))}

    def find(name: str) -> FoundKernel:
        kernel: Any = found[name]
        if hasattr(kernel, "entry"):
            return _module_entry(kernel)
        block = getattr(kernel, "any_block", None)
        return FoundKernel(
            kernel, list(_python_parameters(kernel.definition)), block, _TRITON_OPTIONS if block else ()
        )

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
        # The code after a skipped launch may fail because it tests the launch's results.
        if not skipped:
            raise
    return vars(module)


def _python_parameters(definition: Definition) -> Iterator[Parameter]:
    """Guess from the source which parameters are arrays. It does not show their types."""
    nodes = ast.walk(definition.tree)
    operands = [operand for node in nodes for operand in _arithmetic_operands(node)]
    numbers = {operand.id for operand in operands if isinstance(operand, ast.Name)}
    for name, parameter in definition.signature.parameters.items():
        is_number = name in numbers and not name.lower().endswith("ptr")
        example = "1024" if is_number else "int32[1024]"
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
