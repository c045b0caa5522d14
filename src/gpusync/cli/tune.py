"""`gpusync tune`: the weakest orders and scopes that still check clean, as a diff."""

from __future__ import annotations

import contextlib
import sys
from dataclasses import replace
from typing import Annotated

import typer

from gpusync.checker.report.progress import progress_line
from gpusync.cli import launch_options as options
from gpusync.supervision.termination import why_stopped


def tune(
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
    max_steps: options.MaxSteps = None,
    strict: options.Strict = False,
    defines: options.Defines = None,
    includes: options.Includes = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the diff and its reasons as JSON.")] = False,
) -> None:
    """Print a diff to the weakest orders and scopes that lose no ordering. No file is changed.

    The diff goes to standard output, for `patch -p0`, and the reasons to standard error.
    A kernel that does not check clean is not tuned, and the exit status is then 1 or 3.
    """
    from gpusync.checker.checks import Checks, StopAt
    from gpusync.checker.inspection import Inspection, JointInspection
    from gpusync.checker.settings import DEFAULT_TARGET, Settings
    from gpusync.checker.tuning.evidence import Evidence
    from gpusync.checker.tuning.search import tune_launches
    from gpusync.cli import session
    from gpusync.cli.launches import Request

    launch = kernel, grid, block, arguments or (), shared_bytes, cluster, cooperative
    request = Request("tune", file, rest or (), *launch, target, defines or (), includes or ())
    checks, inspections = Checks(StopAt.FAILURE), list[Evidence | JointInspection]()

    def keep(done: JointInspection) -> None:
        inspections.append(Evidence(done) if isinstance(done, Inspection) else done)

    with (
        session.refusing_bad_input(),
        contextlib.redirect_stdout(sys.stderr),
        progress_line() as progress,
    ):
        settings = Settings(target or DEFAULT_TARGET, resident, seed, schedules, progress, strict, max_steps)
        try:
            request.inspect(checks, settings, keep)
        except KeyboardInterrupt as error:
            if not checks.report.findings:
                raise
            session.show(replace(checks.report, limit=why_stopped(error)), sys.stderr)
            raise typer.Exit(session.Status.FAILED) from None
        launches = [each for each in inspections if isinstance(each, Evidence)]
        if checks.report.limit:
            raise ValueError(f"{file} cannot be tuned, since {checks.report.limit}")
        if len(launches) < len(checks.reports):
            which = "that wait for each other" if len(launches) < len(inspections) else "in child processes"
            raise ValueError(f"{file} has launches {which}, which can be checked but not tuned")
        tuning = tune_launches(launches)

    if as_json:
        print(tuning.to_json())
    else:
        typer.echo(tuning.diff.encode(errors="surrogateescape"), nl=False)
        session.show(tuning.commentary, sys.stderr)
    raise typer.Exit(session.exit_status(tuning.report))
