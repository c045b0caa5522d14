"""`gpusync litmus`: what the PTX memory model allows a litmus test, and what a device does with it."""

from __future__ import annotations

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gpusync.cli import launch_options as options
from gpusync.ir.source import extension

if TYPE_CHECKING:
    from gpusync.litmus.report import Report
    from gpusync.runtime.device import Device


def litmus(
    paths: Annotated[list[Path], typer.Argument(help="Litmus files, or folders of them.", readable=False)],
    run: Annotated[bool, typer.Option("--run", help="Also run each test, and count its outcomes.")] = False,
    device: options.Device = None,
    seconds: Annotated[float, typer.Option(help="How long to run each test.", min=0, max=86_400)] = 1.0,
    memory: Annotated[
        str, typer.Option(help="Where the locations are: global, shared or mapped.")
    ] = "global",
    unroll: Annotated[
        int, typer.Option(help="Repeats of a loop with an effect that the model tries.", min=0)
    ] = 2,
    limit: Annotated[int, typer.Option(help="Steps of the model's search for one test.", min=1)] = 100_000,
    brief: Annotated[bool, typer.Option("--brief", help="Print one line for each test.")] = False,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print a list with an entry for each test.")
    ] = False,
) -> None:
    """Say whether the PTX memory model allows a litmus test's outcome, and why.

    Exits 1 if a device gives a forbidden outcome, 2 for a bad file, 3 if a test is undecided or cannot run.
    """
    from gpusync.checker.report.styled import printable, printable_lines
    from gpusync.cli.session import Interruption, Status
    from gpusync.litmus.parser import read
    from gpusync.litmus.report import Report
    from gpusync.litmus.syntax import LitmusError
    from gpusync.litmus.verdict import decide, refutations

    if device is not None and not run:
        raise typer.BadParameter("--device needs --run")
    chosen = _device(device, memory) if run else None
    entries: list[dict[str, Any]] = []
    failed = bad = undecided = False
    with Interruption() as interruption:
        for path in _files(paths):
            try:
                verdict = decide(read(path), unroll, limit)
            except LitmusError as error:
                where = f"{path}:{error.line}" if error.line else path
                print(printable(f"{where}: error: {error.message}"), file=sys.stderr)
                entries.append({"path": str(path), "holds": None, "error": error.message, "line": error.line})
                bad = True
                continue
            report = Report(str(path), verdict)
            if verdict.witness is None and not verdict.incomplete and (as_json or not brief):
                report.refutations = refutations(verdict.test, unroll, limit)
            if chosen:
                _run(report, chosen, seconds, memory)
            failed |= report.forbidden > 0
            undecided |= verdict.holds is None or report.refusal is not None
            if as_json:
                entries.append(report.as_json())
            else:
                print(printable_lines(report.brief() if brief else f"{report}\n"), flush=True)
    if as_json:
        print(json.dumps(entries, indent=2))
    raise typer.Exit(
        Status.of(failed=failed, bad_input=bad, inconclusive=undecided or interruption.has_happened)
    )


def _files(paths: list[Path]) -> list[Path]:
    files = []
    for path in paths:
        found = [path]
        if path.is_dir():
            found = sorted(each for each in path.rglob("*") if extension(each) == ".litmus")
        if not found:
            raise typer.BadParameter(f"there is no .litmus file under {path}")
        files += found
    return files


def _device(name: str | None, memory: str) -> Device:
    from gpusync.cli.session import device_named
    from gpusync.litmus.hardware.rig import Memory

    if memory not in list(Memory):
        raise typer.BadParameter(f"--memory is {' or '.join(Memory)}, not {memory!r}")
    return device_named(name)


def _run(report: Report, device: Device, seconds: float, memory: str) -> None:
    from gpusync.litmus.hardware.rig import Memory
    from gpusync.litmus.hardware.runner import run
    from gpusync.litmus.syntax import LitmusError

    report.device = device.name
    try:
        report.histogram = run(report.verdict, device, seconds, Memory(memory))
    except LitmusError as refusal:
        report.refusal = str(refusal)
