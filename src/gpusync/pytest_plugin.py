"""The options of `pytest --gpusync-check`. The checker is loaded only if it is asked for."""

from __future__ import annotations

from pathlib import Path

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("gpusync")
    group.addoption(
        "--gpusync-check", action="store_true", help="check every kernel launch for races and hangs"
    )
    group.addoption("--gpusync-target", metavar="CHIP", help="check by this chip's rules, such as gfx942")
    group.addoption("--gpusync-seed", type=int, default=0, metavar="N", help="seed of the random schedules")
    group.addoption("--gpusync-sarif", type=Path, metavar="FILE", help="write the findings here as SARIF")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "gpusync_unchecked: leave this test's launches out of --gpusync-check")
    if config.getoption("gpusync_check"):
        from gpusync.checker.suite import SuiteChecks

        config.pluginmanager.register(SuiteChecks(config))
