"""`gpusync check`: find a kernel's synchronization faults with no GPU."""

from __future__ import annotations

import contextlib
import dataclasses
import sys
from pathlib import Path
from typing import Annotated

import typer

from gpusync.cli import launch_options as options


def check(
    file: options.File,
    rest: options.Rest = None,
    kernel: options.KernelName = None,
    grid: options.Grid = None,
    block: options.Block = None,
    arguments: options.Arguments = None,
    shared_bytes: options.SharedBytes = 0,
    cluster: options.Cluster = None,
    cooperative: options.Cooperative = False,
    target: options.Target = None,
    resident: options.Resident = None,
    seed: options.Seed = 0,
    schedules: options.Schedules = None,
    defines: options.Defines = None,
    includes: options.Includes = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the report as JSON.")] = False,
    sarif: Annotated[Path | None, typer.Option(help="Also write SARIF to this file.", dir_okay=False)] = None,
) -> None:
    """Find races, hangs and missing fences with no GPU, and name the fix.

    Checks one launch, or every launch that a Python script makes. Given a saved .json report, shows it again.

    Exits 0 if clean, 1 for findings, 2 for bad input and 3 if inconclusive.
    """
    from gpusync.checker.inspection import Settings
    from gpusync.checker.report import Report
    from gpusync.cli import session
    from gpusync.cli.launches import Request, ScriptError

    if sarif and (not sarif.parent.is_dir() or sarif.resolve() == file.resolve()):
        raise typer.BadParameter(f"--sarif takes a new file in a folder that exists, not {sarif}")
    launch = kernel, grid, block, arguments or (), shared_bytes, cluster, cooperative
    request = Request("check", file, rest or (), *launch, target, defines or (), includes or ())
    reports: list[Report] = []
    # What a script prints must not end up in the JSON.
    output = contextlib.redirect_stdout(sys.stderr if as_json else sys.stdout)
    with session.refusing_bad_input(), output, session.progress_line() as progress:
        if file.suffix == ".json":
            reports.append(Report.from_json(file.read_bytes()))
        else:
            try:
                settings = Settings(target or "sm_90", resident, seed, schedules, progress)
                request.inspect(
                    settings, lambda done: reports.append(dataclasses.replace(done.report, outputs=()))
                )
            except ScriptError as error:
                # A race may be why it failed, so the findings so far are still worth showing.
                if not any(report.findings for report in reports):
                    raise
                session.complain(error)

    report = Report.merge(reports)
    if as_json:
        print(report.to_json())
    else:
        session.show(report, sys.stdout)
    if sarif:
        from gpusync.checker.sarif import to_sarif

        with session.refusing_bad_input():
            sarif.write_text(to_sarif(report), encoding="utf-8")
    raise typer.Exit(session.exit_status(report))
