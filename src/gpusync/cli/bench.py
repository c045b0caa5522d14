"""`gpusync bench`: time gpusync beside its peers."""

from __future__ import annotations

import dataclasses
import importlib.util
import json
from pathlib import Path
from typing import Annotated

import typer

from gpusync.cli import launch_options as options


def bench(
    names: Annotated[list[str] | None, typer.Argument(help="Benchmarks to run; by default, all.")] = None,
    device: options.Device = None,
    checkout: Annotated[
        Path | None,
        typer.Option(help="gpusync's sources, for the peers and examples.", exists=True, file_okay=False),
    ] = None,
    plot: Annotated[Path | None, typer.Option(help="Also draw the results in this PNG, SVG or PDF.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print a list of results, in seconds.")] = False,
) -> None:
    """Time gpusync beside its peers, and check every result. Exits 1 if any contender fails."""
    from rich.console import Console

    from gpusync.bench import render, runner
    from gpusync.cli.session import Interruption, Status, device_named

    chosen = device_named(device)
    checkout = checkout or runner.own_checkout()
    try:
        suites = runner.choose(names or [], chosen, checkout)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None
    if plot:
        _require_plottable(plot)

    console, results = Console(stderr=as_json), []
    if checkout is None:
        console.print("The peers are in gpusync's sources. To time them too, give --checkout.", style="dim")
    with Interruption() as interruption:
        for result in runner.run(suites, chosen):
            console.print(render.table(result))
            results.append(result)
    if as_json:
        print(json.dumps([dataclasses.asdict(result) for result in results], indent=2))
    if plot and results:
        render.plot(results, plot)
    raise typer.Exit(
        Status.of(failed=any(result.failed for result in results), inconclusive=interruption.has_happened)
    )


def _require_plottable(path: Path) -> None:
    """Refuse now what would fail after the whole run."""
    if importlib.util.find_spec("matplotlib") is None:
        raise typer.BadParameter("--plot needs Matplotlib: pip install 'gpusync[plot]'")
    if path.suffix.lower() not in (".png", ".svg", ".pdf") or not path.parent.is_dir():
        raise typer.BadParameter(
            f"--plot takes a .png, .svg or .pdf file in a folder that exists, not {path}"
        )
