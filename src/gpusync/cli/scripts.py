"""Run a user's Python file as `python` would, and show its failure in the same way."""

from __future__ import annotations

import contextlib
import sys
import traceback
from collections.abc import Iterator, Sequence
from pathlib import Path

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
