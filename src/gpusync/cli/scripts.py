"""Run a user's Python file as `python` would, and show its failure in the same way."""

from __future__ import annotations

import atexit
import contextlib
import sys
import threading
import traceback
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import ModuleType

from gpusync.cli import process
from gpusync.ir.source import CompileError


class ScriptError(Exception):
    """The user's own Python failed. The message is its traceback."""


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


def run_as_main(path: Path, runs_exit_functions: bool) -> None:
    """Run a script, and then what Python would on its way out: its late threads and `atexit` functions."""
    from gpusync.checker.diversion import Stop  # Slow to import, and most commands need no checker.

    saved, module = sys.modules["__main__"], ModuleType("__main__")
    module.__file__, sys.modules["__main__"] = str(path), module
    try:
        try:
            exec(compile(path.read_bytes(), str(path), "exec", dont_inherit=True), vars(module))
        except (Exception, SystemExit) as error:
            if not isinstance(error, Stop):
                _wind_down(runs_exit_functions)
            raise
        _wind_down(runs_exit_functions)
    finally:
        sys.modules["__main__"] = saved


def _wind_down(runs_exit_functions: bool) -> None:
    """Join the threads and run `atexit` functions. This works only once, so only in our own process."""
    if process.is_own and process.waits_for_script():
        threading._shutdown()  # type: ignore[attr-defined]
        if runs_exit_functions:
            atexit._run_exitfuncs()


@contextlib.contextmanager
def users_code(path: Path) -> Iterator[None]:
    """Show a failure as `python` would, from the user's first frame."""
    try:
        yield
    except SystemExit as exit:
        if exit.code not in (None, 0):
            raise ScriptError(f"{path} exited with {exit.code!r}") from None
    except CompileError:
        raise
    except Exception as error:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_code.co_filename != str(path):
            frames = frames.tb_next
        if frames is None and isinstance(error, ValueError):
            raise
        text = "".join(traceback.format_exception(type(error), error, frames))
        raise ScriptError(f"{path} failed:\n{text.rstrip()}") from None
