"""`gpusync run`: check every launch of a whole CUDA program, with no GPU."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand

from gpusync.cli import launch_options as options

if TYPE_CHECKING:
    from gpusync.checker.inspection import Progress

_ARGUMENTS = "gpusync.arguments"


class RunCommand(TyperCommand):
    """What follows `--` is the program's, and options that are not known here are nvcc's."""

    ignore_unknown_options = True

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        end = args.index("--") if "--" in args else len(args)
        ctx.meta[_ARGUMENTS] = args[end + 1 :]
        return super().parse_args(ctx, args[:end])


def run(
    context: typer.Context,
    words: Annotated[
        list[str],
        typer.Argument(
            metavar="SOURCES [NVCC FLAGS] [-- ARGS]",
            help="As nvcc takes them; then, after --, the program's own arguments.",
            show_default=False,
        ),
    ],
    kernels: Annotated[
        list[str] | None,
        typer.Option("--kernel", help="Check only kernels of this name, or part of one. May be repeated."),
    ] = None,
    every_launch: Annotated[
        bool, typer.Option("--every-launch", help="Give repeated launches every schedule too.")
    ] = False,
    samples: Annotated[
        bool, typer.Option("--sample", help="Check only some repeats of a launch, even if their data is new.")
    ] = False,
    target: Annotated[str | None, typer.Option(help="The GPU: by default -arch, or else sm_90.")] = None,
    gpus: Annotated[int, typer.Option(min=1, max=8, help="How many GPUs the program sees.")] = 2,
    multiprocessors: Annotated[
        int | None,
        typer.Option(min=1, max=1024, help="How many each GPU reports. Few make persistent kernels loop."),
    ] = None,
    resident: options.Resident = None,
    seed: options.Seed = 0,
    schedules: options.Schedules = None,
    strict: options.Strict = False,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print the report as JSON, and the program's output on stderr.")
    ] = False,
    sarif: Annotated[Path | None, typer.Option(help="Also write SARIF to this file.", dir_okay=False)] = None,
) -> None:
    """Build a CUDA program and run it on the CPU, checking its launches, streams and copies.

    The program keeps its output, and the report goes to stderr.

    Exits 0 if clean, 1 for findings, 2 for bad input, and 3 if inconclusive or if the program itself fails.
    """
    from gpusync.checker.inspection import Settings
    from gpusync.cli import process, session
    from gpusync.programs.device.effort import Choices
    from gpusync.programs.process.building import Recipe
    from gpusync.programs.runner import run_program

    if samples and every_launch:
        raise typer.BadParameter("--sample checks fewer launches and --every-launch more; give one of them")
    process.interrupt_on_sigterm()
    with session.refusing_bad_input(), session.progress_line() as progress:
        recipe = Recipe.parse(words, target)
        if sarif and (not sarif.parent.is_dir() or sarif.resolve() in map(Path.resolve, recipe.sources)):
            raise ValueError(f"--sarif takes a new file in a folder that exists, not {sarif}")
        settings = Settings(
            resident=resident,
            seed=seed,
            schedules=schedules,
            progress=_making_way(progress),
            is_strict=strict,
        )
        choices = Choices(kernels or (), every_launch, as_json, gpus, samples, multiprocessors)
        report = run_program(recipe, context.meta[_ARGUMENTS], settings, choices)
    session.deliver(report, sys.stderr, as_json, sarif)
    raise typer.Exit(session.exit_status(report))


def _making_way(tell: Progress) -> Progress:
    """A terminal's line of progress is wiped before the program can print over it."""
    wipe = "\x1b[K" * sys.stderr.isatty()
    return lambda doing, done: (
        tell(doing, done) if doing else print(wipe, end="", file=sys.stderr, flush=True)
    )
