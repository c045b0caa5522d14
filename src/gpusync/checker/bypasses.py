"""Notice the kernels that Triton and Numba run by themselves, which the checker never sees."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any, NamedTuple

from gpusync.loading.imports import after_import


class _Launcher(NamedTuple):
    owner: str
    method: str
    where: str
    is_real: bool
    """Whether it launches through the driver, so that the stand-in GPUs see its kernels."""
    kernel: Callable[..., str | None]
    """Takes the method's arguments, and gives the kernel's name, or None if the call is no launch."""


_LAUNCHERS = {
    "triton.runtime.interpreter": _Launcher(
        "GridExecutor",
        "__call__",
        "in Triton's interpreter (TRITON_INTERPRET)",
        False,
        lambda executor, /, *_, **__: executor.fn.__name__,
    ),
    "triton.runtime.jit": _Launcher(
        "JITFunction",
        "run",
        "through Triton's own launcher",
        True,
        lambda function, /, *_, warmup=False, **__: None if warmup else function.__name__,
    ),
    "numba.cuda.simulator.kernel": _Launcher(
        "FakeCUDAKernel",
        "__call__",
        "in Numba's simulator (NUMBA_ENABLE_CUDASIM)",
        False,
        lambda kernel, /, *_: kernel.fn.__name__ if kernel.grid_dim else None,
    ),
    "numba.cuda.dispatcher": _Launcher(
        "_Kernel",
        "launch",
        "through Numba's own launcher",
        True,
        lambda kernel, /, *_, **__: kernel.py_func.__name__,
    ),
}
"""By module, the method that each launch passes through."""

_listeners: list[Callable[[str], None]] = []
has_stand_in = False
"""Whether this process's GPUs are stand-ins, which check all that is launched on them."""


@contextlib.contextmanager
def noticing_bypasses(tell: Callable[[str], None]) -> Iterator[None]:
    """Give `tell` a sentence for each such launch. This imports neither library."""
    _watch_launchers()
    _listeners.append(tell)
    try:
        yield
    finally:
        _listeners.remove(tell)


@functools.cache
def _watch_launchers() -> None:
    for name in _LAUNCHERS:
        after_import(name, _watch)


def _watch(module: ModuleType) -> None:
    launcher = _LAUNCHERS.get(module.__name__)
    # Under its simulator, Numba puts other modules in place of some of its own.
    if not launcher or not (owner := getattr(module, launcher.owner, None)):
        return
    launch = getattr(owner, launcher.method)

    @functools.wraps(launch)
    def launch_and_tell(*args: Any, **keywords: Any) -> Any:
        __tracebackhide__ = True
        result = launch(*args, **keywords)
        is_seen = launcher.is_real and has_stand_in
        if _listeners and not is_seen and (kernel := launcher.kernel(*args, **keywords)):
            _listeners[-1](
                f"{kernel} ran unchecked, {launcher.where}: launch it as `gs.load({kernel})[...](...)`, "
                "outside any interpreter or simulator"
            )
        return result

    setattr(owner, launcher.method, launch_and_tell)
