"""Catch the launches that Triton, Numba and CuPy make by themselves, where no simulated GPU sees them."""

from __future__ import annotations

import contextlib
import ctypes
import functools
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any, NamedTuple

from gpusync.checker.settings import DEFAULT_TARGET
from gpusync.ir.source import CompileError
from gpusync.loading.compilers.clang import is_amd
from gpusync.loading.import_hooks import after_import
from gpusync.runtime import discovery
from gpusync.runtime.device import LaunchError
from gpusync.runtime.launch.launch import Plan, start

_FLAGS_OFFSET, _IMMUTABLE = 168, 1 << 8
"""The offset of `tp_flags` in a type of 64-bit CPython, and the flag `Py_TPFLAGS_IMMUTABLETYPE`."""


def _loaded(kernel: Any, chip: str | None = None) -> Any:
    from gpusync.loading.api import load  # Slow to import.

    gpus = (gpu.target.name for gpu in discovery.gpus() if gpu.platform == "cuda")
    return load(kernel, arch=chip or next(gpus, DEFAULT_TARGET))


def _triton_kernel(function: Any, /, *_: Any, grid: Any = (), warmup: bool = False, **__: Any) -> str | None:
    """Triton launches nothing for an empty grid."""
    return None if warmup or (isinstance(grid, tuple | list) and 0 in grid) else function.__name__


def _triton_plan(function: Any, /, *args: Any, grid: Any, warmup: bool, **keywords: Any) -> Any:
    return _loaded(function, _listeners[-1].amd_chip)[grid].plan(*args, **keywords)


def _numba_plan(launch: Any, /, *args: Any) -> Any:
    kernel = _loaded(launch.dispatcher)
    return kernel.configure(launch.griddim, launch.blockdim, shared_bytes=launch.sharedmem).plan(*args)


def _cupy_plan(kernel: Any, grid: Any, block: Any, args: Any, *, shared_mem: int = 0, **_: Any) -> Any:
    sizes = {"shared_bytes": shared_mem, "cooperative": kernel.enable_cooperative_groups}
    return _loaded(kernel).configure(grid, block, **sizes).plan(*args)


class _Launcher(NamedTuple):
    owner: str
    method: str
    kernel: Callable[..., str | None]
    """Takes the method's arguments, and gives the kernel's name, or None if the call is no launch."""
    plan: Callable[..., Plan] | str
    """Takes the same arguments.

    For an interpreter or a simulator, it is words that say where the kernel runs.
    """
    builds_for_amd: bool = False
    """Whether `plan` compiles the kernel for the listener's `amd_chip`, if there is one."""


_LAUNCHERS = {
    "triton.runtime.interpreter": _Launcher(
        "GridExecutor",
        "__call__",
        lambda executor, /, *_, **__: executor.fn.__name__,
        "in Triton's interpreter (TRITON_INTERPRET)",
    ),
    "triton.runtime.jit": _Launcher("JITFunction", "run", _triton_kernel, _triton_plan, builds_for_amd=True),
    "numba.cuda.simulator.kernel": _Launcher(
        "FakeCUDAKernel",
        "__call__",
        lambda kernel, /, *_: kernel.fn.__name__ if kernel.grid_dim else None,
        "in Numba's simulator (NUMBA_ENABLE_CUDASIM)",
    ),
    "numba.cuda.dispatcher": _Launcher(
        "_LaunchConfiguration",
        "__call__",
        lambda launch, /, *_: launch.dispatcher.py_func.__name__,
        _numba_plan,
    ),
    "cupy._core.raw": _Launcher("RawKernel", "__call__", lambda kernel, /, *_, **__: kernel.name, _cupy_plan),
}
"""By module, the method that each launch passes through."""


class _Listener(NamedTuple):
    tell: Callable[[str], None]
    hears_simulated_gpus: bool
    amd_chip: str | None
    """The AMD target for which Triton's kernels are compiled, whatever GPU their tensors are on."""

    def hears_of(self, launcher: _Launcher) -> bool:
        """Whether a simulated GPU passes the launch on. It would get NVIDIA's build, never AMD's."""
        is_for_amd = self.amd_chip and launcher.builds_for_amd
        return self.hears_simulated_gpus and discovery.has_simulated_gpus and not is_for_amd


_listeners: list[_Listener] = []


@contextlib.contextmanager
def catching_bypasses(tell: Callable[[str], None], hears_simulated_gpus: bool, target: str) -> Iterator[None]:
    """Divert each such launch as one of gpusync's own, or give `tell` a sentence on why it ran unchecked.

    A caller that `hears_simulated_gpus` learns of their launches anyway, so those are left alone. This
    imports no library.
    """
    _watch_launchers()
    _listeners.append(listener := _Listener(tell, hears_simulated_gpus, target if is_amd(target) else None))
    try:
        yield
    finally:
        _listeners.remove(listener)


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
    def catch(*args: Any, **keywords: Any) -> Any:
        __tracebackhide__ = True
        own = functools.partial(launch, *args, **keywords)
        if not _listeners or not (kernel := launcher.kernel(*args, **keywords)):
            return own()
        listener = _listeners[-1]
        if isinstance(launcher.plan, str):
            reason = f"{launcher.plan}; turn that off"
        elif listener.hears_of(launcher):
            return own()
        else:
            try:
                plan = launcher.plan(*args, **keywords)
                is_on_gpu = plan.device.is_gpu
            except (CompileError, LaunchError, TypeError, ValueError) as error:
                reason = f"since {error}"
            else:
                return _started_by(plan, own) if is_on_gpu else start(plan)
        result = own()
        listener.tell(f"{kernel} ran unchecked, {reason}")
        return result

    # CuPy's class is an extension type, and offers no other way to see its calls.
    flags = ctypes.c_ulong.from_address(id(owner) + _FLAGS_OFFSET)
    if flags.value == owner.__flags__:
        flags.value &= ~_IMMUTABLE
    setattr(owner, launcher.method, catch)


def _started_by(plan: Plan, own: Callable[[], Any]) -> Any:
    """Once it has been checked, the library's own launcher runs the kernel, in the stream of its choice."""
    __tracebackhide__ = True
    results: list[Any] = []
    plan.run = lambda: results.append(own())  # type: ignore[method-assign]
    start(plan)
    return next(iter(results), None)
