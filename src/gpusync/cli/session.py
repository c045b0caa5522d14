"""The terminal side of a command: progress, errors, the report and the exit status."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterable, Iterator
from enum import IntEnum
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

import typer

from gpusync.checker.report.report import Report
from gpusync.checker.report.styled import Shown, printable_lines
from gpusync.cli.scripts import ScriptError
from gpusync.ir.source import CompileError
from gpusync.supervision.termination import why_stopped

if TYPE_CHECKING:
    from gpusync.runtime.device import Device


class Status(IntEnum):
    """What every command exits with."""

    CLEAN = 0
    FAILED = 1
    BAD_INPUT = 2
    INCONCLUSIVE = 3

    @classmethod
    def of(cls, *, failed: bool, bad_input: bool = False, inconclusive: bool = False) -> Status:
        """The most serious of the statuses that apply."""
        holding = {cls.FAILED: failed, cls.BAD_INPUT: bad_input, cls.INCONCLUSIVE: inconclusive}
        return next((status for status, holds in holding.items() if holds), cls.CLEAN)


def exit_status(report: Report, bad_input: bool = False) -> int:
    return Status.of(failed=bool(report.findings), bad_input=bad_input, inconclusive=report.inconclusive)


def device_named(name: str | None) -> Device:
    """The device for a `--device` option."""
    from gpusync.runtime.discovery import find_device

    try:
        return find_device(name)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None


def show(shown: Shown, stream: TextIO) -> None:
    if stream.isatty():
        from rich.console import Console

        Console(file=stream, soft_wrap=True).print(shown)
    else:
        print(str(shown).encode(stream.encoding, "replace").decode(stream.encoding), file=stream)


def require_sarif_path(sarif: Path | None, inputs: Iterable[Path]) -> None:
    """Refuse, before the check, a `--sarif` file that cannot be written or that would replace an input."""
    if sarif and (not sarif.parent.is_dir() or sarif.resolve() in map(Path.resolve, inputs)):
        raise ValueError(f"--sarif takes a new file in a folder that exists, not {sarif}")


def deliver(report: Report, stream: TextIO, as_json: bool, sarif: Path | None) -> None:
    """Write the report as text to `stream` or as JSON to stdout, and as SARIF if asked."""
    if as_json:
        print(report.to_json())
    else:
        show(report, stream)
    if sarif:
        from gpusync.checker.report.sarif import to_sarif

        with refusing_bad_input():
            sarif.write_text(to_sarif(report), encoding="utf-8")


def print_error(error: Exception) -> None:
    text = str(error) if isinstance(error, CompileError) and error.at else f"error: {error}"
    print(printable_lines(text), file=sys.stderr)


class Interruption:
    """Ends a command's loop at Ctrl-C or SIGTERM, so that it goes on to write the results that it has."""

    has_happened = False

    def __enter__(self) -> Interruption:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if isinstance(error, KeyboardInterrupt):
            self.has_happened = True
            print(why_stopped(error), file=sys.stderr)
        return self.has_happened


@contextlib.contextmanager
def refusing_bad_input() -> Iterator[None]:
    try:
        yield
    except (CompileError, ScriptError, ValueError, TypeError, OSError, MemoryError) as error:
        print_error(error)
        raise typer.Exit(Status.BAD_INPUT) from None
