"""`gpusync check`: find a kernel's synchronization faults with no GPU."""

from __future__ import annotations

import contextlib
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gpusync.checker.report.progress import progress_line
from gpusync.cli import launch_options as options
from gpusync.ir.source import extension
from gpusync.supervision.termination import Terminated, why_stopped

if TYPE_CHECKING:
    from gpusync.checker.report.report import Report
    from gpusync.checker.settings import Settings
    from gpusync.cli.launches import Request

_PROJECT = "A whole project"


def check(
    file: Annotated[
        Path | None,
        typer.Argument(
            help="A Python, CUDA C++, HIP, OpenCL C, PTX or LLVM IR file.",
            exists=True,
            dir_okay=False,
            show_default=False,
        ),
    ] = None,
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
    uses_real_gpus: Annotated[
        bool, typer.Option("--real-gpu", help="Let a script's torch, Numba and CuPy use this machine's GPUs.")
    ] = False,
    defines: options.Defines = None,
    includes: options.Includes = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the report as JSON.")] = False,
    sarif: Annotated[Path | None, typer.Option(help="Also write SARIF to this file.", dir_okay=False)] = None,
    jobs: Annotated[
        int | None, typer.Option(help="How many checks run at once.", min=1, rich_help_panel=_PROJECT)
    ] = None,
    scheduler: Annotated[
        str | None, typer.Option(help="A Dask scheduler's address.", rich_help_panel=_PROJECT)
    ] = None,
) -> None:
    """Find races, hangs and missing fences with no GPU, and name the fix.

    Given a Python script, it checks every launch that the script makes. Given --grid, --block and --arg, it
    checks one launch of a kernel in any file. With no file, it runs the checks that pyproject.toml lists.
    Given a saved .json report, it shows the report again.

    For a CUDA or HIP program that has a `main`, use `gpusync run`. For tests, use `pytest --gpusync-check`.

    Exits 0 if clean, 1 for findings, 2 for bad input and 3 if inconclusive.
    """
    from gpusync.checker.report.report import Report
    from gpusync.checker.settings import DEFAULT_TARGET, Settings
    from gpusync.cli import session
    from gpusync.cli.launches import Request

    launch = kernel, grid, block, arguments or (), shared_bytes, cluster, cooperative
    if file is None and any([*launch, defines, includes]):
        raise typer.BadParameter("a launch's options need a file")
    if file and (jobs or scheduler):
        raise typer.BadParameter("--jobs and --scheduler are for a project's checks, with no file given")
    refused = False
    # What a script prints must not end up in the JSON.
    output = contextlib.redirect_stdout(sys.stderr if as_json else sys.stdout)
    with session.refusing_bad_input(), output, progress_line() as progress:
        session.require_sarif_path(sarif, [file] if file else [])
        if file is None:
            from gpusync.cli.batch import check_project

            overrides = {
                "targets": target and [target],
                "resident": resident,
                "seed": seed,
                "schedules": schedules,
                "max-steps": max_steps,
                "strict": strict,
            }
            report, refused = check_project(
                {key: x for key, x in overrides.items() if x}, jobs, scheduler, progress
            )
        elif extension(file) == ".json":
            report = Report.from_json(file.read_bytes())
        else:
            request = Request("check", file, rest or (), *launch, target, defines or (), includes or ())
            settings = Settings(
                target or DEFAULT_TARGET, resident, seed, schedules, progress, strict, max_steps
            )
            report = _check_file(request, settings, uses_real_gpus)

    session.deliver(report, sys.stdout, as_json, sarif)
    raise typer.Exit(session.exit_status(report, bad_input=refused))


def _check_file(request: Request, settings: Settings, uses_real_gpus: bool) -> Report:
    from gpusync.checker.checks import Checks, StopAt
    from gpusync.checker.report.report import Report
    from gpusync.cli import session
    from gpusync.cli.scripts import ScriptError
    from gpusync.runtime.room import why_no_room

    checks = Checks(StopAt.FAILURE)
    try:
        request.inspect(checks, settings, uses_real_gpus=uses_real_gpus)
    except ScriptError as error:
        # A race may be why it failed, so the findings so far are still worth showing.
        if checks.report.ok:
            raise
        session.print_error(error)
    except MemoryError as error:
        checks.reports.append(Report.unfinished(why_no_room(error)))
    except KeyboardInterrupt as error:
        if not checks.report.findings and not isinstance(error, Terminated):
            raise
        checks.reports.append(Report.unfinished(why_stopped(error)))
    return checks.report
