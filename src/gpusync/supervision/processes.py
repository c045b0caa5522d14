"""Follow Python's child processes: what they inherit, and which are still running."""

from __future__ import annotations

import contextlib
import functools
import inspect
import os
import re
import subprocess
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

_PYTHON = re.compile(r"(\S*/)?python[\d.]*(\s|$)")
_STARTUP = str(Path(__file__).with_name("startup"))


class PythonProcesses:
    def __init__(self) -> None:
        self._pythons: list[subprocess.Popen[Any]] = []
        """The Python children that `subprocess` has started. They may not have imported gpusync yet."""

    @contextlib.contextmanager
    def inheriting(self, variable: str, value: str) -> Iterator[None]:
        """Children get the variable and our `sitecustomize`, even if `subprocess` is given an environment."""
        start = subprocess.Popen.__init__

        def additions(environment: Mapping[str, str]) -> dict[str, str]:
            path = os.fsdecode(environment.get("PYTHONPATH", ""))
            if not path.startswith(_STARTUP):
                path = os.pathsep.join(filter(None, [_STARTUP, path]))
            return {variable: environment.get(variable, value), "PYTHONPATH": path}

        @functools.wraps(start)
        def start_with_variable(*args: Any, **keywords: Any) -> None:
            call = inspect.signature(start).bind(*args, **keywords)
            given = os.environ if call.arguments.get("env") is None else call.arguments["env"]
            # With no `env`, a child also gets the variables that C code has set, which Python cannot see.
            if not (added := additions(given)).items() <= given.items():
                call.arguments["env"] = {**given, **added}
            start(*call.args, **call.kwargs)
            if _is_python(args[0].args):
                self._pythons = [each for each in (*self._pythons, args[0]) if each.returncode is None]

        before = {name: os.environ.pop(name, None) for name in (variable, "PYTHONPATH")}
        os.environ.update(additions({"PYTHONPATH": before["PYTHONPATH"] or ""}))
        subprocess.Popen.__init__ = start_with_variable  # type: ignore[method-assign]
        try:
            yield
        finally:
            subprocess.Popen.__init__ = start  # type: ignore[method-assign]
            for name, old in before.items():
                os.environ.pop(name, None)
                os.environ.update({} if old is None else {name: old})

    def awaited(self, known: list[int]) -> set[int]:
        """The ids of the running Python children, including those that the caller has `known` of.

        Daemons and multiprocessing's fork server are left out, since Python ends them as it exits.
        """
        running = [each.pid for each in (*self._pythons, *_workers()) if _is_running(each)]
        forkserver = sys.modules.get("multiprocessing.forkserver")
        servers = [forkserver._forkserver._forkserver_pid] if forkserver else []
        return {*known, *running} - {*servers, *(each.pid for each in _workers() if each.daemon)}


def _is_python(command: Any) -> bool:
    program = os.fsdecode(command if isinstance(command, str | bytes | os.PathLike) else next(iter(command)))
    return program == sys.executable or bool(_PYTHON.match(program))


def _is_running(process: Any) -> bool:
    return (process.poll() if isinstance(process, subprocess.Popen) else process.exitcode) is None


def _workers() -> list[Any]:
    multiprocessing = sys.modules.get("multiprocessing")
    return multiprocessing.active_children() if multiprocessing else []
