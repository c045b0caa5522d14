"""Show how far a long check has come."""

from __future__ import annotations

import contextlib
import sys
import time
from collections.abc import Callable, Iterator
from typing import TextIO

from gpusync.checker.report.styled import printable

_QUIET_SECONDS = 1.0
_LOG_SECONDS = 10.0
_BAR = 20
"""The width of the bar, in characters."""


@contextlib.contextmanager
def progress_line(log: TextIO | None = None) -> Iterator[Callable[[str, float], None]]:
    """Give a progress callback. A terminal gets a bar that is redrawn, and a log gets a line now and then.

    A short run prints nothing. An empty text says that the program is about to go on, and so wipes the line.
    A `log` that is shared with a test runner gets lines only while a single check is long.
    """
    stream, is_drawn = log or sys.stderr, False
    live = not log and stream.isatty()
    started: float | None = time.monotonic()
    due = time.monotonic() + (_QUIET_SECONDS if live else _LOG_SECONDS)

    def tell(doing: str, done: float) -> None:
        nonlocal due, started, is_drawn
        now = time.monotonic()
        if not doing:
            print("\x1b[K" * is_drawn, end="", file=stream, flush=True)
            is_drawn, started = False, None if log else started
            return
        if started is None:
            started, due = now, now + _LOG_SECONDS
        if now >= due:
            is_drawn = live
            due = now + (0.1 if live else _LOG_SECONDS)
            bar = f"[{'#' * round(done * _BAR):.<{_BAR}.{_BAR}}] " * live
            text = f"{printable(doing)}: {bar}{done:.0%}, {now - started:.0f} s"
            # The cursor goes back to the start, so that whatever a script prints takes the line's place.
            print(f"\x1b[K{text[-78:]}\r" if live else f"{text}\n", end="", file=stream, flush=True)

    try:
        yield tell
    finally:
        tell("", 1)


def terminal_progress() -> contextlib.AbstractContextManager[Callable[[str, float], None] | None]:
    """For calls from Python, which write nothing to a log unasked."""
    return progress_line() if sys.stderr and sys.stderr.isatty() else contextlib.nullcontext()
