"""The options of `pytest --gpusync-check`. The checker is loaded only if it is asked for."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Generator
from pathlib import Path

import pytest

_NAME = "gpusync-suite"


def count(text: str) -> int:
    """argparse puts this function's name in its error."""
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("gpusync", "gpusync (each option implies --gpusync-check)")
    group.addoption(
        "--gpusync-check", action="store_true", help="check every kernel launch for races and hangs"
    )
    group.addoption("--gpusync-target", metavar="CHIP", help="check by this chip's rules, such as gfx942")
    group.addoption("--gpusync-seed", type=int, metavar="N", help="seed of the random schedules")
    group.addoption(
        "--gpusync-max-steps", type=count, metavar="N", help="steps that a run may take with no thread ending"
    )
    group.addoption(
        "--gpusync-strict", action="store_true", help="allow no conventions beyond the specification"
    )
    group.addoption(
        "--gpusync-real-gpu", action="store_true", help="let torch, Numba and CuPy use this machine's GPUs"
    )
    group.addoption("--gpusync-sarif", type=Path, metavar="FILE", help="write the findings here as SARIF")


# Every pytest imports this file, and those with a pluggy older than 1.1 refuse `wrapper=True`.
@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Generator[None, None, None]:
    """A conftest.py may launch kernels or start workers as it is imported.

    As the first wrapper, this also runs before pytest captures the output, so pytest can still start again.
    """
    _begin(early_config, early_config.known_args_namespace)
    yield


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "gpusync_unchecked: leave this test's launches out of --gpusync-check")
    _begin(config, config.option)


def _begin(config: pytest.Config, options: Namespace) -> None:
    values = (value for name, value in vars(options).items() if name.startswith("gpusync_"))
    is_asked = any(value is not None and value is not False for value in values)
    if is_asked and not config.pluginmanager.has_plugin(_NAME):
        from gpusync.supervision.suite import SuiteChecks

        config.pluginmanager.register(SuiteChecks(config, options), _NAME)
