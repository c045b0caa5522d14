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


@contextlib.contextmanager
def progress_line(log: TextIO | None = None) -> Iterator[Callable[[str, float], None]]:
    """Silent for a short run. A terminal gets one line that is redrawn, and a log gets one now and then.

    An empty text says that the program is about to go on. The line is then wiped, since it may print.
    A `log` that is shared with a test runner hears only of a single check that is long.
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
            text = f"{printable(doing)}: {done:.0%}, {now - started:.0f} s"
            # The cursor goes back to the start, so that whatever a script prints takes the line's place.
            print(f"\x1b[K{text[-78:]}\r" if live else f"{text}\n", end="", file=stream, flush=True)

    try:
        yield tell
    finally:
        tell("", 1)
