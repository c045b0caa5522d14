"""`gpusync run`: check every launch of a whole CUDA or HIP program, with no GPU."""

from __future__ import annotations

import dataclasses
import itertools
import os
import sys
import traceback
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer

from gpusync.cli import launch_options as options
from gpusync.cli.conversions import QuickCommand
from gpusync.ir.source import extension
from gpusync.supervision import termination

_ARGUMENTS, _IS_PREBUILT, _NOTES = "gpusync.arguments", "gpusync.is_prebuilt", "gpusync.notes"


class RunCommand(QuickCommand):
    """Split gpusync's options from the program's.

    All that follows an executable goes to it. After source files, unknown options are compiler flags, and
    what follows `--` goes to the program.
    """

    ignore_unknown_options = True

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        from gpusync.programs.process.recipes import COMPILED, SOURCES

        own, first = self.own_options, 0
        while first < len(args) and args[first].partition("=")[0] in own:
            first += 1 + own.get(args[first], False)
        first += args[first : first + 1] == ["--"]
        word = args[first] if first < len(args) else "-"
        ctx.meta[_IS_PREBUILT] = not word.startswith("-") and extension(word) not in (*SOURCES, *COMPILED)
        if ctx.meta[_IS_PREBUILT]:
            end = first + 1
        else:
            end = args.index("--") if "--" in args else len(args)
        ctx.meta[_ARGUMENTS] = args[end + (args[end : end + 1] == ["--"]) :]
        late = (each.partition("=")[0] for each in itertools.takewhile("--".__ne__, args[end:]))
        ctx.meta[_NOTES] = [
            f"{name} went to the program; to give it to gpusync, put it before {word}"
            for name in dict.fromkeys(late)
            if name in own
        ]
        return super().parse_args(ctx, args[:end])


def run(
    context: typer.Context,
    words: Annotated[
        list[str],
        typer.Argument(
            metavar="SOURCES [FLAGS] [-- ARGS] | PROGRAM [ARGS]",
            help="Sources and flags as for nvcc or hipcc, or a built program; then the program's arguments.",
            show_default=False,
        ),
    ],
    kernels: Annotated[
        list[str] | None,
        typer.Option("--kernel", help="Check only the kernels whose names contain this. May be repeated."),
    ] = None,
    every_launch: Annotated[
        bool, typer.Option("--every-launch", help="Give repeated launches every schedule too.")
    ] = False,
    samples: Annotated[
        bool, typer.Option("--sample", help="Check only some repeats of a launch, even if their data is new.")
    ] = False,
    target: Annotated[
        str | None,
        typer.Option(help="The GPU to simulate: by default the one that the program is built for."),
    ] = None,
    gpus: Annotated[int, typer.Option(min=1, max=8, help="How many GPUs the program sees.")] = 2,
    multiprocessors: Annotated[
        int | None,
        typer.Option(min=1, max=1024, help="How many each GPU has. With few, persistent kernels loop."),
    ] = None,
    resident: options.Resident = None,
    seed: options.Seed = 0,
    schedules: options.Schedules = None,
    max_steps: options.MaxSteps = None,
    strict: options.Strict = False,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print the report as JSON, and the program's output on stderr.")
    ] = False,
    sarif: Annotated[Path | None, typer.Option(help="Also write SARIF to this file.", dir_okay=False)] = None,
    as_launcher: Annotated[
        bool,
        typer.Option("--ctest", help="For CTest: keep a clean program's exit status, and otherwise abort."),
    ] = False,
) -> None:
    """Run a CUDA or HIP program on simulated GPUs, and check its kernels, streams and host code.

    The program keeps its output, and the report goes to stderr.

    Exits 0 if clean, 1 for findings, 2 for bad input, and 3 if inconclusive or if the program itself fails.
    """
    from gpusync.checker.report.progress import progress_line
    from gpusync.checker.settings import Settings
    from gpusync.cli import process, session
    from gpusync.programs.choices import Choices
    from gpusync.programs.process.recipes import Recipe
    from gpusync.programs.runner import run_program

    if samples and every_launch:
        raise typer.BadParameter("--sample checks fewer launches and --every-launch more; give one of them")
    arguments = context.meta[_ARGUMENTS]
    choices = Choices(kernels or (), every_launch, as_json, gpus, samples, multiprocessors)
    try:
        with session.refusing_bad_input(), progress_line() as progress:
            recipe = None if context.meta[_IS_PREBUILT] else Recipe.parse(words, target)
            session.require_sarif_path(sarif, recipe.sources if recipe else [Path(words[0])])
            settings = Settings(
                resident=resident,
                seed=seed,
                schedules=schedules,
                progress=progress,
                is_strict=strict,
                max_steps=max_steps,
            )
            if recipe:
                report, status = run_program(recipe, arguments, settings, choices)
            else:
                from gpusync.supervision.commands import run_command

                report, status = run_command([*words, *arguments], target, settings, choices)
        report = dataclasses.replace(report, notes=(*report.notes, *context.meta[_NOTES]))
        session.deliver(report, sys.stderr, as_json, sarif)
    except Exception as error:
        if not as_launcher:
            raise
        if not isinstance(error, typer.Exit):
            traceback.print_exc()
        _abort()
    process.must_end_at_once = process.is_own
    if as_launcher and (status is None or status < 0):
        _abort()
    raise typer.Exit(status if as_launcher and status is not None else session.exit_status(report))


def _abort() -> NoReturn:
    """CTest can take any exit status for a pass or a skip, but a signal is always a failure."""
    import resource

    if termination.received:
        termination.end_descendants()
    sys.stdout.flush()
    sys.stderr.flush()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.abort()
