"""Show results as tables for a terminal, or as a plot."""

from __future__ import annotations

import statistics
from collections.abc import Sequence
from pathlib import Path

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
    if len(result.seconds) > 3 and len(result.contenders) > 1:
        grid.add_row("geometric mean", *(_mean(result, name) for name in result.contenders), style="dim")
    return Group(
        Text.assemble((f"{result.suite}: ", "bold"), f"{result.title}, on {result.device}"),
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
    """One panel for each suite: a dot for each contender's time on each case, on a logarithmic axis."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter, LogLocator, NullFormatter

    columns = min(len(results), 3)
    rows = -(-len(results) // columns)
    tallest = [
        max(len(each.seconds) for each in results[row * columns :][:columns]) + 5 for row in range(rows)
    ]
    picture = Figure(figsize=(5.4 * columns, 0.22 * sum(tallest)), layout="constrained")
    cells = picture.add_gridspec(rows, columns, height_ratios=tallest)
    for index, result in enumerate(results):
        panel = picture.add_subplot(cells[index])
        for order, name in enumerate(result.contenders):
            points = [(row[name], y) for y, row in enumerate(result.seconds.values()) if name in row]
            marker = "osD^v"[order]
            panel.plot(
                *zip(*points, strict=True), marker, label=name, zorder=10 - order, markersize=5 + order
            )
        panel.set_yticks(range(len(result.seconds)), list(result.seconds), fontsize=8)
        panel.set(xscale="log", ylim=(len(result.seconds) - 0.5, -0.5))
        low, high = panel.get_xlim()
        panel.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 100 * low else (1,)))
        panel.xaxis.set(major_formatter=EngFormatter("s"), minor_formatter=NullFormatter())
        panel.tick_params(axis="x", labelsize=8)
        panel.set_title(result.title, fontsize=9, loc="left", pad=20)
        panel.grid(alpha=0.25)
        if result.contenders:
            panel.legend(loc="lower left", bbox_to_anchor=(0, 0.99), ncols=4, fontsize=8, frameon=False)
    picture.suptitle(f"{results[0].device}. Further left is faster.")
    picture.savefig(path, dpi=100)
