"""How the command's own process ends, when a script runs in it or a signal arrives."""

from __future__ import annotations

import contextlib
import gc
import os
import signal
import sys
import threading
import traceback
from collections.abc import Iterator
from typing import Any, NoReturn

import typer

from gpusync.runtime.blas import import_numpy
from gpusync.runtime.garbage import YOUNG_OBJECTS
from gpusync.supervision import termination

_FIRST_OBJECTS = 300_000
"""Python first collects garbage after this many new objects. Imports make about half as many."""
_INTERRUPTED = 130
"""Typer's exit status for a KeyboardInterrupt."""
is_own = False
"""Whether the process ends with the command. It does not if another program has called the command."""
_exit_now = os._exit
must_end_at_once = False
"""Whether the script's threads and exit functions are not to be waited for."""


class Command(typer.Typer):
    def __call__(self, *args: Any, **keywords: Any) -> Any:
        """This is the entry point of the process."""
        global is_own
        is_own = True
        gc.set_threshold(_FIRST_OBJECTS)
        gc.callbacks.append(_collect_more_often)
        with termination.interrupting_on(signal.SIGINT, signal.SIGTERM):
            try:
                if sys.argv[1:2] in (["check"], ["tune"]):
                    import_numpy()
                return super().__call__(*args, **keywords)
            except KeyboardInterrupt:
                _end_interrupted(_INTERRUPTED)
            except SystemExit as exit:
                if termination.received:
                    _end_interrupted(exit.code)
                if must_end_at_once:
                    _flush_and_exit(exit.code)
                gc.freeze()  # Python's last collections would only go through what is about to be dropped.
                raise


def waits_for_script() -> bool:
    """Whether to wait for the script's threads. Not after SIGTERM, even if the script caught it."""
    return not must_end_at_once and termination.received != signal.SIGTERM


def _end_interrupted(code: object) -> NoReturn:
    """Exit after a signal. With no verdict, the status is 128 plus the signal, as a shell gives."""
    sys.stdout.flush()
    termination.end_descendants()
    _flush_and_exit(128 + termination.received if termination.received and code == _INTERRUPTED else code)


def _collect_more_often(*_: object) -> None:
    if gc.get_threshold()[0] == _FIRST_OBJECTS:
        gc.set_threshold(YOUNG_OBJECTS)


def _flush_and_exit(code: object) -> NoReturn:
    if not isinstance(code, int | None):
        print(code, file=sys.stderr)
    sys.stdout.flush()
    sys.stderr.flush()
    _exit_now(code if isinstance(code, int) else int(code is not None))


@contextlib.contextmanager
def exits_caught() -> Iterator[None]:
    """Make a script's `os._exit` lead to the report. A forked child exits instead of reporting."""
    own = os.getpid()

    def exit_with_report(status: int) -> NoReturn:
        global must_end_at_once
        if os.getpid() != own or threading.current_thread() is not threading.main_thread():
            _exit_now(status)
        must_end_at_once = True
        raise SystemExit(status)

    os._exit = exit_with_report
    try:
        yield
    except BaseException as error:
        if os.getpid() != own:
            _flush_and_exit(error.code if isinstance(error, SystemExit) else traceback.format_exc().rstrip())
        raise
    finally:
        os._exit = _exit_now
    if os.getpid() != own:
        _flush_and_exit(0)
