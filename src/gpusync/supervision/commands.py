"""Run a built program or a script on simulated GPUs, with any Python that it starts under supervision."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Sequence

from gpusync.checker.checks import Checks, StopAt
from gpusync.checker.report.report import Report
from gpusync.checker.settings import Settings
from gpusync.programs.choices import Choices
from gpusync.programs.errors import NO_KERNEL
from gpusync.programs.runner import Ran, run_binary
from gpusync.supervision.supervision import Supervision


def run_command(command: Sequence[str], gpu: str | None, settings: Settings, choices: Choices) -> Ran:
    """gpusync's own kernels are checked in the process that launches them, which posts its reports."""
    checks = Checks(StopAt.FAILURE)
    with contextlib.closing(
        Supervision(checks, dataclasses.replace(settings, target=gpu or settings.target), not gpu)
    ):
        report, status = run_binary(command, gpu, settings, choices)
    if checks.report.launches and report.limit == NO_KERNEL:
        report = dataclasses.replace(report, limit="")
    return Ran(Report.merge([report, checks.report]), status if checks.report.ok else None)
