"""Make a Python function from its edited file. The file is compiled, but only its imports may be run."""

from __future__ import annotations

import ast
import functools
import io
import linecache
from collections.abc import Callable, Iterator
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

from gpusync.frontends.python.notebooks import nested_codes
from gpusync.ir.source import CompileError
from gpusync.loading.edited.files import CannotRecompileError, EditedFile, Files, edited_file

_LANGUAGES = ("gpusync", "triton", "numba")
"""The packages whose names an edit may use, though the function did not before."""


def edited_function(function: FunctionType, files: Files) -> FunctionType:
    """The edited function, with its old globals and closure; or the same function if its file is unedited."""
    old = function.__code__
    file = edited_file(files, old.co_filename)
    if file is None:
        return function
    code = _new_codes(file).get((old.co_name, old.co_firstlineno))
    if code is None:
        raise CannotRecompileError(f"the file of `{function.__name__}` has changed since it was imported")
    linecache.cache[file.alias] = len(file.after), None, io.StringIO(file.after).readlines(), file.alias
    tree = ast.parse(file.after)
    outer = _imported(_top_level(tree), names_in(code) - function.__globals__.keys())
    cells = dict(zip(old.co_freevars, function.__closure__ or (), strict=True))
    for name, value in _imported(ast.walk(tree), set(code.co_freevars) - cells.keys()).items():
        cells[name] = CellType(value)
    if unknown := set(code.co_freevars) - cells.keys():
        raise CannotRecompileError(f"the value of `{min(unknown)}` is no longer known")
    return _copy(function, code, outer, cells)


class JitFunctions:
    """Replaces another compiler's functions, and those that call them, by edited ones."""

    def __init__(
        self,
        files: Files,
        unwrap: Callable[[Any], FunctionType | None],
        wrap: Callable[[Any, FunctionType], Any],
    ) -> None:
        """`unwrap` gives the Python function inside a compiler's object; `wrap` wraps a new one alike."""
        self._files, self._unwrap, self._wrap = files, unwrap, wrap
        self._made: dict[tuple[int, frozenset[str]], Any] = {}

    def edited(self, value: Any, attributes: frozenset[str] = frozenset()) -> Any:
        """The value with each edited function replaced. In a module, only `attributes` are looked at."""
        is_module = isinstance(value, ModuleType)
        key = id(value), attributes if is_module else frozenset()
        if key not in self._made:
            self._made[key] = value
            if is_module:
                self._made[key] = self._module(value, attributes)
            elif function := self._unwrap(value):
                new = self._function(function)
                self._made[key] = value if new is function else self._wrap(value, new)
        return self._made[key]

    def _changed(self, namespace: dict[str, Any], names: frozenset[str]) -> dict[str, Any]:
        found = {name: self.edited(namespace[name], names) for name in names & namespace.keys()}
        return {name: value for name, value in found.items() if value is not namespace[name]}

    def _module(self, module: ModuleType, attributes: frozenset[str]) -> ModuleType:
        if not (changed := self._changed(vars(module), attributes)):
            return module
        copy = ModuleType(module.__name__)
        vars(copy).update(vars(module) | changed)
        return copy

    def _function(self, function: FunctionType) -> FunctionType:
        function = edited_function(function, self._files)
        code = function.__code__
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        names = names_in(code).union(cells)
        outer = self._changed(function.__globals__, names)
        enclosing = self._changed({name: cell.cell_contents for name, cell in cells.items()}, names)
        cells |= {name: CellType(value) for name, value in enclosing.items()}
        return _copy(function, code, outer, cells) if outer or enclosing else function


def triton_functions(files: Files) -> JitFunctions:
    from triton.runtime.jit import JITFunction

    return JitFunctions(
        files,
        lambda value: value.fn if isinstance(value, JITFunction) else None,
        lambda old, function: type(old)(function, debug=old.debug, noinline=old.noinline),
    )


def numba_functions(files: Files) -> JitFunctions:
    from numba.cuda.dispatcher import CUDADispatcher

    return JitFunctions(
        files,
        lambda value: value.py_func if isinstance(value, CUDADispatcher) else None,
        lambda old, function: CUDADispatcher(function, dict(old.targetoptions)),
    )


@functools.lru_cache(maxsize=8)
def _new_codes(file: EditedFile) -> dict[tuple[str, int], CodeType]:
    """The edited code objects, by their old names and first lines. No edit adds or removes a definition."""
    try:
        before = compile(file.before, file.path, "exec", dont_inherit=True)
    except SyntaxError:
        raise CannotRecompileError("its file is not plain Python") from None
    try:
        after = compile(file.after, file.alias, "exec", dont_inherit=True)
    except SyntaxError as error:
        raise CompileError(error.msg) from None
    old, new = (
        [code for code in nested_codes(top) if code.co_name.isidentifier()] for top in (before, after)
    )
    return {(each.co_name, each.co_firstlineno): code for each, code in zip(old, new, strict=True)}


def names_in(code: CodeType) -> frozenset[str]:
    """The names of the globals and attributes that the code uses."""
    return frozenset(name for each in nested_codes(code) for name in each.co_names)


def _top_level(node: ast.AST) -> Iterator[ast.AST]:
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            yield child
            yield from _top_level(child)


def _imported(nodes: Iterator[ast.AST], wanted: frozenset[str] | set[str]) -> dict[str, Any]:
    """The values of those names that these nodes import from a kernel language's package."""
    values: dict[str, Any] = {}
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                source = alias.name if isinstance(node, ast.Import) else str(node.module)
                bound = alias.asname or alias.name.partition(".")[0]
                if bound in wanted and source.partition(".")[0] in _LANGUAGES:
                    head = "" if isinstance(node, ast.Import) else f"from {source} "
                    exec(f"{head}import {ast.unparse(alias)}", {}, values)
    return values


def _copy(
    function: FunctionType, code: CodeType, outer: dict[str, Any], cells: dict[str, CellType]
) -> FunctionType:
    closure = tuple(cells[name] for name in code.co_freevars)
    copy = FunctionType(code, function.__globals__ | outer, function.__name__, function.__defaults__, closure)
    copy.__kwdefaults__, copy.__annotations__ = function.__kwdefaults__, function.__annotations__
    copy.__module__, copy.__qualname__ = function.__module__, function.__qualname__
    return copy
