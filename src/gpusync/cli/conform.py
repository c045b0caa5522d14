"""`gpusync conform`: does this device, with its driver and the compiler, keep gpusync's promises?"""

from __future__ import annotations

import json
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gpusync.cli import launch_options as options

if TYPE_CHECKING:
    from rich.text import Text

    from gpusync.litmus.conformance.results import Result, Twin

_STYLES = {"passed": "green", "no power": "yellow", "failed": "bold red", "skipped": "dim"}


def conform(
    words: Annotated[
        list[str] | None, typer.Argument(help="Run only checks whose titles have all these.")
    ] = None,
    device: options.Device = None,
    seconds: Annotated[
        float,
        typer.Option(help="How long to run each ordering test and each faulty variant.", min=0, max=86_400),
    ] = 0.02,
    junit: Annotated[Path | None, typer.Option(help="Also write JUnit XML here.", dir_okay=False)] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the results as JSON.")] = False,
) -> None:
    """Test the fences, atomics and lane operations on a device. Exits 1 if any check fails.

    Each test also runs as faulty variants, such as with its fence removed. If none of them is caught, the
    test has "no power" on this device.
    """
    from rich.console import Console

    from gpusync.cli.session import Interruption, Status, device_named
    from gpusync.litmus.conformance import results as formats
    from gpusync.litmus.conformance.suite import checks

    chosen = device_named(device)
    selected = checks(chosen, seconds, words or ())
    if not selected:
        raise typer.BadParameter(f"no check's title has {' and '.join(map(repr, words or ()))}")
    if junit and not junit.parent.is_dir():
        raise typer.BadParameter(f"--junit: there is no folder {junit.parent}")

    title = f"{chosen.name} ({chosen.description})"
    console = Console(stderr=as_json, soft_wrap=True, markup=False, highlight=False)
    console.print(f"Conformance of {title}")
    width = max(len(check.name) for check in selected)
    results: list[Result] = []
    with Interruption() as interruption:
        for check in selected:
            if not results or results[-1].group != check.group:
                console.print(f"\n{check.group}", style="bold")
            results.append(check.run())
            console.print(_line(results[-1], width))

    totals = Counter(result.status.value for result in results)
    elapsed = sum(result.seconds for result in results)
    console.print(
        f"\n{totals['passed']} passed, {totals['no power']} passed with no power (no faulty variant was "
        f"caught), {totals['failed']} failed, {totals['skipped']} skipped, in {elapsed:.1f} s"
    )
    if as_json:
        is_ok = not totals["failed"] and not interruption.has_happened
        report = {"device": chosen.name, "description": chosen.description, "ok": is_ok}
        print(json.dumps({**report, "results": [result.as_json() for result in results]}, indent=2))
    if junit:
        junit.write_text(formats.junit(title, results), encoding="utf-8")
    is_inconclusive = interruption.has_happened or totals["skipped"] == len(results)
    raise typer.Exit(Status.of(failed=totals["failed"] > 0, inconclusive=is_inconclusive))


def _line(result: Result, width: int) -> Text:
    from rich.text import Text

    detail = result.failure or result.skipped or f"{result.instances:>13,} runs"
    if result.twins and not result.failure:
        detail += "; faulty variants: " + ", ".join(map(_twin, result.twins))
    status = result.status.value
    return Text.assemble((f"  {status:<9}", _STYLES[status]), f"{result.name:<{width}}  {detail}")


def _twin(twin: Twin) -> str:
    return f"{twin.name} caught {twin.caught:,} times" if twin.caught else f"{twin.name} not caught"
