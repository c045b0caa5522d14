"""Give a supervised process simulated GPUs once it imports a library that uses CUDA."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any

from gpusync.checker.mailbox import VARIABLE, Mailbox
from gpusync.loading.import_hooks import after_import
from gpusync.programs.python import client, libraries, own_kernels
from gpusync.runtime import discovery
from gpusync.supervision import termination


class SimulatedGpus:
    """This process's link to its simulated GPUs. There is only one, however many supervisions there are."""

    def __init__(self, wanted: Callable[[], Mapping[str, Any] | None]) -> None:
        """`wanted` gives the options of supervision/server.py, or None if there is to be no server."""
        self._wanted = wanted
        self._client: client.Client | None = None
        self.progress: int | None = None
        """The descriptor of a log in which a long check shows its progress, if that is not to be stderr."""
        libraries.watch_imports(self._connect)
        after_import("gpusync.runtime.drivers.cuda_driver", self._adapt_own_kernels)

    def _adapt_own_kernels(self, driver: ModuleType) -> None:
        if client.is_preloaded() and self._connect():
            own_kernels.adapt(driver)

    def _connect(self) -> client.Client | None:
        if not self._client:
            if not client.is_preloaded():
                if not (options := self._wanted()) or libraries.has_loaded_cuda():
                    return None
                _start_server(options, self.progress)
            self._client = client.Client()
            discovery.admit_simulated_gpus()
        return self._client

    def _call(self, name: str, *arguments: Any) -> None:
        """Call the server, unless this process has none. A fork does not inherit its parent's."""
        if self._client and self._client.pid == os.getpid():
            self._client.call(name, *arguments)

    def report(self, mailbox: Mailbox) -> None:
        """Wait for all the GPUs' work, and post the report on what was launched since the last."""
        with contextlib.suppress(client.SimulatedGpuError):  # The report has the reason.
            self._call("gpusyncFinish")
        self._call("gpusyncReport", os.fsencode(mailbox.folder))

    def pause(self, is_paused: bool) -> None:
        self._call("gpusyncPause", is_paused)


def _signal_pipe() -> int | None:
    """A pipe to which Python writes each signal's number, even during a call to the server."""
    if threading.current_thread() is not threading.main_thread():
        return None
    reading, writing = os.pipe()
    for each in (reading, writing):
        os.set_blocking(each, False)
    if (taken := signal.set_wakeup_fd(writing, warn_on_full_buffer=False)) != -1:
        signal.set_wakeup_fd(taken)

    def leave_to_parent() -> None:
        if (current := signal.set_wakeup_fd(-1)) != writing:
            signal.set_wakeup_fd(current)

    os.register_at_fork(after_in_child=leave_to_parent)
    return reading


def _start_server(options: Mapping[str, Any], progress: int | None) -> None:
    descriptors = {"progress": progress, "signals": _signal_pipe()}
    server = subprocess.Popen(
        [sys.executable, "-P", "-m", f"{__package__}.server", json.dumps({**options, **descriptors})],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        pass_fds=[each for each in descriptors.values() if each is not None],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path)), VARIABLE: ""},
    )
    # The server ends after this process does, so nothing here may wait for it.
    server.returncode = 0
    termination.outliving.add(server.pid)
    assert server.stdout
    with server.stdout:
        greeting = json.loads(server.stdout.readline() or '{"error": "its server did not start"}')
    if "error" in greeting:
        raise client.SimulatedGpuError(f"gpusync cannot simulate a GPU: {greeting['error']}")
    client.load_glue(server.pid, **greeting)
