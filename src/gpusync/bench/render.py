"""Show results as tables for a terminal, or as a plot."""

from __future__ import annotations

import statistics
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Group
from rich.table import Table
from rich.text import Text

from gpusync.bench.suite import Result

UNITS = (("s", 1.0), ("ms", 1e-3), ("µs", 1e-6), ("ns", 1e-9))


def figure(number: float) -> str:
    """Three significant digits, or a whole number."""
    return f"{number:,.0f}" if number >= 99.95 else f"{number:#.3g}"


def duration(seconds: float) -> str:
    name, unit = next((pair for pair in UNITS if seconds >= 2 * pair[1]), UNITS[-1])
    return f"{figure(seconds / unit)} {name}"


def table(result: Result) -> Group:
    """Each peer's time stands beside how many times as fast gpusync was."""
    grid = Table("", box=box.SIMPLE_HEAD)
    for name in result.contenders:
        grid.add_column(name, justify="right")
    for case in result.seconds:
        grid.add_row(case, *(_cell(result, case, name) for name in result.contenders))
    means = [_mean(result, name) for name in result.contenders]
    if len(result.seconds) > 3 and any(means):
        grid.add_row("geometric mean", *means, style="dim")
    return Group(
        Text.assemble((f"{result.suite}: ", "bold"), f"{result.title}, on {result.device}"),
        *(Text(f"  {note}", "dim") for note in result.notes),
        *(Text(f"  {name} is absent: {why}", "dim") for name, why in result.absent.items()),
        *(Text(f"  {name} failed: {why}", "red") for name, why in result.failed.items()),
        grid if result.contenders else "",
    )


def _speedups(result: Result, peer: str) -> dict[str, float]:
    ratios = {case: result.speedup(case, peer) for case in result.seconds}
    return {case: ratio for case, ratio in ratios.items() if ratio and peer != "gpusync"}


def _cell(result: Result, case: str, name: str) -> str:
    if name not in result.seconds[case]:
        return ""
    time, ratio = duration(result.seconds[case][name]), _speedups(result, name).get(case)
    return f"{time} ({figure(ratio)}x)" if ratio else time


def _mean(result: Result, name: str) -> str:
    ratios = _speedups(result, name).values()
    return f"({figure(statistics.geometric_mean(ratios))}x)" if ratios else ""


def plot(results: Sequence[Result], path: Path) -> None:
    """A panel for each suite. Those with no peer are left out, unless there are no others."""
    from matplotlib.figure import Figure

    results = [result for result in results if len(result.contenders) > 1] or results
    columns = min(len(results), 3)
    rows = [results[first : first + columns] for first in range(0, len(results), columns)]
    heights = [max(len(result.seconds) for result in row) + 3 for row in rows]
    picture = Figure(figsize=(5.2 * columns, 0.2 * sum(heights) + 0.8 * len(rows)), layout="constrained")
    cells = picture.add_gridspec(len(rows), columns, height_ratios=heights)
    for index, result in enumerate(results):
        _draw(picture.add_subplot(cells[index]), result)
    devices = " and ".join(dict.fromkeys(result.device for result in results))
    picture.suptitle(f"{devices}. Further left is faster.", fontsize=10, wrap=True)
    picture.savefig(path, dpi=100)


def _draw(panel: Any, result: Result) -> None:
    """A dot for each contender's time on each case, on a logarithmic axis."""
    from matplotlib.ticker import EngFormatter, LogLocator, NullFormatter

    dots = []
    for order, name in enumerate(result.contenders):
        points = [(row[name], y) for y, row in enumerate(result.seconds.values()) if name in row]
        dots += panel.plot(
            *zip(*points, strict=True), "osD^"[order % 4], zorder=9 - order, markersize=5 + order
        )
    style = {"fontsize": 8, "frameon": False, "handletextpad": 0, "columnspacing": 0.5, "borderaxespad": 0}
    panel.legend(dots, result.contenders, loc="lower left", bbox_to_anchor=(0, 1), ncols=4, **style)
    panel.set_title(textwrap.fill(result.title, 55), fontsize=9, loc="left", pad=20)
    panel.set_yticks(range(len(result.seconds)), list(result.seconds))
    panel.set(xscale="log", ylim=(len(result.seconds) - 0.5, -0.5))
    low, high = panel.get_xlim()
    panel.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 100 * low else (1,)))
    panel.xaxis.set(major_formatter=EngFormatter("s"), minor_formatter=NullFormatter())
    panel.tick_params(labelsize=8)
    panel.grid(alpha=0.25)
