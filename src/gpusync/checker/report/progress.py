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
    """Silent for a short run. A terminal gets one line that is redrawn, and a log gets one now and then."""
    stream, started = log or sys.stderr, time.monotonic()
    live = not log and stream.isatty()
    due = started + (_QUIET_SECONDS if live else _LOG_SECONDS)

    def tell(doing: str, done: float) -> None:
        nonlocal due
        if (now := time.monotonic()) >= due:
            due = now + (0.1 if live else _LOG_SECONDS)
            text = f"{printable(doing)}: {done:.0%}, {now - started:.0f} s"
            # The cursor goes back to the start, so that whatever a script prints takes the line's place.
            print(f"\x1b[K{text[-78:]}\r" if live else f"{text}\n", end="", file=stream, flush=True)

    try:
        yield tell
    finally:
        if live:
            print("\x1b[K", end="", file=stream, flush=True)
