"""The terminal side of a check: progress, errors, the report and the exit status."""

from __future__ import annotations

import contextlib
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

import typer

from gpusync.checker.report import Report
from gpusync.checker.sarif import to_sarif
from gpusync.checker.styled import Shown, printable
from gpusync.cli.launches import ScriptError
from gpusync.ir.source import CompileError

if TYPE_CHECKING:
    from gpusync.checker.inspection import Progress

_QUIET_SECONDS = 1.0
_LOG_SECONDS = 10.0


def exit_status(report: Report) -> int:
    return 1 if report.findings else 3 if report.inconclusive else 0


def show(shown: Shown, stream: TextIO) -> None:
    if stream.isatty():
        from rich.console import Console

        Console(file=stream, soft_wrap=True).print(shown)
    else:
        print(str(shown).encode(stream.encoding, "replace").decode(stream.encoding), file=stream)


def deliver(report: Report, stream: TextIO, as_json: bool, sarif: Path | None) -> None:
    """The text goes to `stream`, or else the JSON to stdout."""
    if as_json:
        print(report.to_json())
    else:
        show(report, stream)
    if sarif:
        with refusing_bad_input():
            sarif.write_text(to_sarif(report), encoding="utf-8")


def complain(error: Exception) -> None:
    text = str(error) if isinstance(error, CompileError) and error.at else f"error: {error}"
    print("\n".join(map(printable, text.split("\n"))), file=sys.stderr)


@contextlib.contextmanager
def refusing_bad_input() -> Iterator[None]:
    try:
        yield
    except (CompileError, ScriptError, ValueError, TypeError, OSError) as error:
        complain(error)
        raise typer.Exit(2) from None


@contextlib.contextmanager
def progress_line() -> Iterator[Progress]:
    """Silent for a short run. A terminal gets one line that is redrawn, and a log gets one now and then."""
    stream, started = sys.stderr, time.monotonic()
    live = stream.isatty()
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
