"""`gpusync explain`: what a primitive, or each line of a kernel that synchronises, becomes on each GPU."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gpusync.cli import launch_options as options
from gpusync.ir.source import extension

if TYPE_CHECKING:
    from gpusync.explain.kernels import Explanation
    from gpusync.runtime.launch.call import Variant


def explain(
    subject: Annotated[
        str, typer.Argument(help="A primitive, such as fence or match_any, or a Python file.")
    ],
    words: Annotated[
        list[str] | None, typer.Argument(help="The primitive's order, scope, space or dtype.")
    ] = None,
    targets: Annotated[
        list[str] | None, typer.Option("--target", "-t", help="Such as sm_90 or gfx942; by default, all.")
    ] = None,
    kernel: Annotated[str | None, typer.Option("--kernel", "-k", help="If the file has several.")] = None,
    arguments: options.Arguments = None,
    assembly: Annotated[bool, typer.Option("--assembly", help="Print all of a kernel's assembly.")] = False,
    # Accepted so that a `check` command line works here too. No instruction depends on them.
    grid: Annotated[str, typer.Option(hidden=True)] = "1",
    block: Annotated[str, typer.Option(hidden=True)] = "1",
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Show the instructions that each GPU gets for a primitive or a kernel, and what they do.

    For example: gpusync explain fence acquire device
    """
    from gpusync.cli import session
    from gpusync.explain.kernels import explain_kernel
    from gpusync.explain.primitives import explain_primitive
    from gpusync.targets.lookup import GPU_TARGETS, target_named

    with session.refusing_bad_input():
        chosen = [target_named(name) for given in targets or GPU_TARGETS for name in given.split(",")]
        if not Path(subject).suffix:
            if kernel or arguments or assembly:
                raise ValueError("--kernel, --arg and --assembly go with a file, not with a primitive")
            explanations = [explain_primitive(subject, words or (), chosen)]
        elif words:
            raise ValueError(f"{words[0]} goes with a primitive; name a file's kernel with --kernel")
        elif assembly:
            if not targets:
                raise ValueError("--assembly needs a --target, such as sm_90 or gfx942")
            variant = _variant(Path(subject), kernel, arguments or [])
            texts = {target.name: variant.compile(target).assembly for target in chosen}
            print(json.dumps(texts, indent=2) if as_json else "\n".join(texts.values()))
            return
        else:
            variant = _variant(Path(subject), kernel, arguments or [])
            explanations = explain_kernel(lambda traits: variant.compilation(traits).program, chosen)
    if as_json:
        print(json.dumps([dataclasses.asdict(explanation) for explanation in explanations], indent=2))
    else:
        _show(explanations)


def _variant(path: Path, kernel: str | None, arguments: list[str]) -> Variant:
    from gpusync.checker.settings import Settings
    from gpusync.cli.launches import Request

    if extension(path) != ".py":
        raise ValueError(f"only Python kernels are compiled for every GPU, and {path} does not end in .py")
    if not path.is_file():
        raise ValueError(f"there is no file {path}")
    request = Request("explain", path, (), kernel, "1", "1", arguments, 0, None, False, None, (), ())
    with contextlib.redirect_stdout(sys.stderr):
        return request.plan(Settings()).call.variant


def _show(explanations: list[Explanation]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table

    from gpusync.checker.report.styled import printable, printable_lines

    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 140
    if not explanations:
        console.print("The kernel has no fence, atomic, barrier or lane operation.")
    for explanation in explanations:
        console.print(printable(explanation.title), style="bold", soft_wrap=True)
        console.print(printable_lines(explanation.summary), soft_wrap=True)
        table = Table(box=box.HORIZONTALS, show_lines=True, show_edge=False, pad_edge=False)
        table.add_column("Target", max_width=16)
        table.add_column("Instructions", style="cyan", no_wrap=True)
        table.add_column("What they do")
        for row in explanation.rows:
            table.add_row(row.label, "\n".join(row.instructions) or "(none)", row.meaning)
        console.print("", table, "", sep="\n")
