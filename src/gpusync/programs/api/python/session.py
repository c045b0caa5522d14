"""How a Python program connects, and asks for the report on each of its tests."""

from __future__ import annotations

from pathlib import Path

from gpusync.checker.mailbox import Mailbox
from gpusync.programs.api.cuda.runtime import Runtime
from gpusync.programs.api.cuda.table import Int, covers
from gpusync.programs.device import allocation
from gpusync.programs.device.work import Blocking, Wait


@covers("gpusyncConnect")
def connect(runtime: Runtime, shift: int, folder: int) -> None:
    runtime.is_python = runtime.process.lends_faults = True
    runtime.put(shift, "q", runtime.memory.share())
    runtime.put(folder, "Q", runtime.process.constant(str(runtime.built.glue.folder)))


@covers("gpusyncLocate")
def locate(runtime: Runtime, function: int) -> None:
    runtime.process.locate_with(function)


@covers("gpusyncGetErrorString")
def get_error_string(runtime: Runtime, code: Int, out: int) -> None:
    runtime.put(out, "Q", runtime.process.constant(runtime.explanation(code)))


@covers("gpusyncRefuse")
def refuse(runtime: Runtime, what: int) -> None:
    """The text is as in "calls torch.fft.fft"."""
    raise runtime.not_covered(runtime.process.string(what))


@covers("gpusyncFree")
def free(runtime: Runtime, address: int) -> None:
    """Free memory without waiting for any work, as a library's memory pool does."""
    allocation.free_lazily(runtime.device, address, runtime.request)


@covers("gpusyncPause")
def pause(runtime: Runtime, is_paused: Int) -> None:
    """Pause or resume checking. The caller must first have waited for all work."""
    runtime.queue.launches.effort.is_paused = bool(is_paused)


@covers("gpusyncFinish")
def finish(runtime: Runtime) -> Blocking[None]:
    """Wait for all work, even after a failure."""
    yield Wait(runtime.device.streams.everything(runtime.device.gpus.numbers))


@covers("gpusyncReport")
def report(runtime: Runtime, mailbox: int) -> None:
    """Post a report and clear all errors, so that one test's failure does not carry over to the next."""
    runtime.asks_for_reports = True
    runtime.post_report(Mailbox(Path(runtime.process.string(mailbox))))
    runtime.queue.executor.failure = runtime.sticky_error = None
    runtime.threads.clear()
