"""The `gpusync` command."""

from __future__ import annotations

from typing import Annotated

import typer

from gpusync import __version__
from gpusync.cli.bench import bench
from gpusync.cli.check import check
from gpusync.cli.conform import conform
from gpusync.cli.conversions import QuickGroup
from gpusync.cli.explain import explain
from gpusync.cli.launch_options import LaunchCommand
from gpusync.cli.litmus import litmus
from gpusync.cli.process import Command
from gpusync.cli.run import RunCommand, run
from gpusync.cli.tune import tune

app = Command(cls=QuickGroup, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.command(cls=LaunchCommand)(check)
app.command(cls=RunCommand)(run)
app.command(cls=LaunchCommand)(tune)
app.command()(explain)
app.command()(litmus)
app.command()(conform)
app.command()(bench)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"gpusync {__version__}")
        raise typer.Exit


@app.callback()
def main(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """GPU synchronization that is portable, fast and checked.

    Exit status: 0 clean, 1 findings, 2 bad input, 3 inconclusive.
    """
