"""The options that several commands share. Importing this costs nothing."""

from __future__ import annotations

import itertools
import re
from pathlib import Path
from typing import Annotated, Any

import typer

from gpusync.cli.conversions import QuickCommand

_LAUNCH, _CHECKER, _BUILD = "One launch", "The checker", "CUDA C++, HIP and OpenCL C"
_LOOKS_LIKE_OURS = re.compile(r"-(arch|keep|keep-dir|allow-[\w-]+)")
"""The flags of nvcc that Typer would take for -a or -k with a value."""


class LaunchCommand(QuickCommand):
    """Tell where a compiler's flag belongs, if it is among gpusync's own options."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        own = self.own_options | {"--help": False}
        words = itertools.takewhile("--".__ne__, args)
        for word in words:
            name = word.partition("=")[0]
            if own.get(word):
                next(words, None)
            elif _LOOKS_LIKE_OURS.fullmatch(name) or (re.match("-.", word) and not {name, word[:2]} & {*own}):
                from difflib import get_close_matches

                alike = ["--target"] if name.endswith("-arch") else get_close_matches(name, own, 1, 0.8)
                advice = "Put a compiler's flags, or a script's arguments, after `--`."
                ctx.fail(f"No such option: {name}. " + (f"Did you mean {alike[0]}?" if alike else advice))
        return super().parse_args(ctx, args)


File = Annotated[
    Path,
    typer.Argument(
        help="A Python, CUDA C++, HIP, OpenCL C, PTX or LLVM IR file.",
        exists=True,
        dir_okay=False,
        show_default=False,
    ),
]
Device = Annotated[str | None, typer.Option(help="Such as cpu or cuda:1; by default, the best.")]
Rest = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="ARGS",
        help="After --: a script's own arguments, or the compiler's flags.",
        show_default=False,
    ),
]
KernelName = Annotated[
    str | None,
    typer.Option(
        "--kernel", "-k", help="The kernel to launch, if the file has more than one.", rich_help_panel=_LAUNCH
    ),
]
Grid = Annotated[str | None, typer.Option(help="Blocks in the grid: 8, or 4,2,1.", rich_help_panel=_LAUNCH)]
Block = Annotated[
    str | None, typer.Option(help="Threads in a block: 256, or 16,16.", rich_help_panel=_LAUNCH)
]
Arguments = Annotated[
    list[str] | None,
    typer.Option(
        "--arg",
        "-a",
        help="Each argument in order, or as NAME=VALUE: 5, int32[1024], float32[64,64]=random, x.npy.",
        rich_help_panel=_LAUNCH,
    ),
]
SharedBytes = Annotated[
    int,
    typer.Option(
        "--shared-bytes", "--shared", help="Bytes of dynamic shared memory.", min=0, rich_help_panel=_LAUNCH
    ),
]
Cluster = Annotated[str | None, typer.Option(help="Blocks in a cluster.", rich_help_panel=_LAUNCH)]
Cooperative = Annotated[
    bool,
    typer.Option(
        "--cooperative", help="Launch cooperatively, so all blocks run at once.", rich_help_panel=_LAUNCH
    ),
]
Target = Annotated[
    str | None,
    typer.Option(
        "--target",
        "--offload-arch",
        help="The chip whose rules apply: by default sm_90, or gfx942 for HIP and OpenCL C.",
        rich_help_panel=_CHECKER,
    ),
]
Resident = Annotated[
    int | None, typer.Option(help="How many blocks can run at once.", min=1, rich_help_panel=_CHECKER)
]
Seed = Annotated[
    int, typer.Option(help="The seed of random schedules and arrays.", min=0, rich_help_panel=_CHECKER)
]
Schedules = Annotated[
    int | None,
    typer.Option(
        help="How many schedules to try: by default 1 to 384, as the kernel needs.",
        min=1,
        rich_help_panel=_CHECKER,
    ),
]
MaxSteps = Annotated[
    int | None,
    typer.Option(
        help="How many steps a run may take with no thread ending.", min=1, rich_help_panel=_CHECKER
    ),
]
Strict = Annotated[
    bool,
    typer.Option(
        "--strict",
        help="Allow only what the specification promises, without the conventions of widely used code.",
        rich_help_panel=_CHECKER,
    ),
]
Defines = Annotated[
    list[str] | None,
    typer.Option("--define", "-D", help="A macro, as NAME or NAME=VALUE.", rich_help_panel=_BUILD),
]
Includes = Annotated[
    list[Path] | None, typer.Option("--include", "-I", help="A folder of headers.", rich_help_panel=_BUILD)
]
