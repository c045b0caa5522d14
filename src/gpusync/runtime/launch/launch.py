"""A kernel with its launch's sizes, and the steps from arguments to a running kernel."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any, Protocol, cast

from gpusync.forks import delaying_forks
from gpusync.frontends.python.signature import Compilation
from gpusync.ir.program import Traits
from gpusync.runtime.arrays.retention import Sized, keeper_of
from gpusync.runtime.device import Device, Executable, Geometry, Start
from gpusync.runtime.drivers.gpu import Gpu
from gpusync.runtime.launch.call import Call
from gpusync.runtime.launch.placement import Placement, Streams, choose_device, choose_streams, orderable
from gpusync.runtime.launch.refusals import check_arrays, check_geometry, check_residency
from gpusync.runtime.launch.shortcut import Precedent, Shortcut, shortcuts_for
from gpusync.targets.lookup import target_named
from gpusync.targets.target import Limits

_SHORTCUTS = 16
"""How many shortcuts a launch keeps. They are tried in turn, so only the newest few are worth it."""
_PREPARED = 64
"""How many combinations of compiled kernel and stream a launch remembers."""

_modules = sys.modules
"""Looking here for torch's tracer first saves most launches a call of `is_traced`."""
_diversions: list[Callable[[Plan], None]] = []


@contextlib.contextmanager
def diverted(handler: Callable[[Plan], None]) -> Iterator[None]:
    """Hand every launch, from any thread, to `handler` in place of running it. It may call `plan.run()`."""
    _diversions.append(handler)
    try:
        yield
    finally:
        _diversions.remove(handler)


def start(plan: Plan) -> None:
    """Run a plan, unless launches are diverted."""
    __tracebackhide__ = True
    return _diversions[-1](plan) if _diversions else plan.run()


def is_traced() -> bool:
    """Whether `torch.compile` is tracing the caller."""
    return "torch._dynamo" in sys.modules and sys.modules["torch"].compiler.is_dynamo_compiling()


def traced_launch(kernel: Binds, grid: object, block: object, **options: Any) -> Any:
    from gpusync.runtime.launch.torch_tracing import TracedLaunch, trace_only_inline  # It imports torch.

    trace_only_inline(Launch)
    return TracedLaunch(kernel, grid, block, **options)


class Binds(Protocol):
    """What a launch needs of its `Kernel`."""

    name: str

    @property
    def parameter_names(self) -> list[str]: ...

    def bind(self, /, *args: Any, **keywords: Any) -> Call: ...


Prepared = tuple[Start, bytes, Callable[[tuple[Sized, ...], int], None]]
"""The two results of `Executable.prepare_direct`, and a `Keeper.keep`. Plain tuples unpack fastest."""


class Launch:
    """What `kernel[grid, block]` gives. Calling it with the kernel's arguments launches the kernel."""

    def __init__(
        self, kernel: Binds, geometry: Geometry, placement: Placement, shortcuts: list[Shortcut]
    ) -> None:
        self.kernel = kernel
        self.geometry = geometry
        self.placement = placement
        self.shortcuts = shortcuts
        """This list is shared by the kernel's launches that differ only in geometry and stream."""
        self._prepared: dict[tuple[Executable, Device, int, bool], Prepared] = {}
        self.latest: tuple[Any, ...] = (None,) * 5
        """The last result of `prepare` that a shortcut used, preceded by its kernel and stream."""
        self.stream_owner: object = None
        """The user's stream object, kept because some libraries destroy the stream along with it."""

    @property
    def device(self) -> Device | None:
        return self.placement.device

    @property
    def lanes(self) -> int | None:
        return self.placement.lanes

    def __call__(self, /, *args: Any, **keywords: Any) -> None:
        if "torch._dynamo" in _modules and is_traced():
            return cast(None, self._traced()(*args, **keywords))
        if _diversions:
            return start(self.plan(*args, **keywords))
        for shortcut in self.shortcuts:
            if shortcut(self, args, keywords):
                return None
        return self.plan(*args, **keywords).run()

    def _traced(self) -> Any:
        """What `torch.compile` traces in place of a launch that was configured outside the function."""
        (grid, block, shared_bytes, cluster, cooperative, _), placement = self.geometry, self.placement
        options = {"shared_bytes": shared_bytes, "cluster": cluster, "cooperative": cooperative}
        options |= {"device": placement.device, "stream": placement.stream, "lanes": placement.lanes}
        return traced_launch(self.kernel, grid, block, real=self, **options)

    def plan(self, /, *args: Any, **keywords: Any) -> Plan:
        """Bind the arguments, and launch nothing."""
        with delaying_forks():
            return Plan(self, self.kernel.bind(*args, **keywords))

    def plan_for(self, target: str | None, args: tuple[Any, ...], keywords: dict[str, Any]) -> Plan:
        """As `plan`, for a check. A kernel from another compiler is compiled for `target`, not the device."""
        return self.plan(*args, **keywords)

    def resident_blocks(self, /, *args: Any, **keywords: Any) -> int:
        """The largest grid whose blocks all run at once, with this block size and these arguments."""
        if is_traced():
            return cast(int, self._traced().resident_blocks(*args, **keywords))
        return self.plan(*args, **keywords).resident_blocks()

    def prepare(self, executable: Executable, device: Device, cooperative: bool, stream: int) -> Prepared:
        """Check the geometry against a loaded kernel, once for each stream."""
        key = executable, device, stream, cooperative
        if prepared := self._prepared.get(key):
            return prepared
        geometry = self.geometry._replace(cooperative=True) if cooperative else self.geometry
        check_geometry(geometry, device.limits, executable.shared_bytes, device.name)
        if geometry.cooperative:
            check_residency(geometry, executable.resident_blocks(geometry), device.name)
        keep = _keep_nothing
        if isinstance(device, Gpu) and self.placement.keep_alive:
            keep = keeper_of(device, stream).keep
        if len(self._prepared) >= _PREPARED:
            self._prepared.clear()
        prepared = self._prepared[key] = (*executable.prepare_direct(geometry, stream), keep)
        return prepared

    def __repr__(self) -> str:
        return f"<launch {self.kernel.name}[{self.geometry.grid}, {self.geometry.block}]>"


def _keep_nothing(arrays: tuple[Sized, ...], nbytes: int) -> None:
    """For a launch on the CPU, which has ended when it returns, or one with `keep_alive=False`."""


class Plan:
    """One launch with its arguments, before it runs.

    A record among the arguments can affect the launch. If its class sets `__cooperative__ = True`, all blocks
    are resident at once or the launch is refused. Its method `__launch__(plan)`, if it has one, is called
    before each run.
    """

    def __init__(
        self, launch: Launch, call: Call, retarget: Callable[[str], Plan | None] | None = None
    ) -> None:
        self._retarget = retarget
        self.launch = launch
        self.call = call
        self.geometry = launch.geometry
        self._demands_cooperative = False
        if any(getattr(record, "__cooperative__", False) for record in call.records):
            self.require_cooperative()

    @functools.cached_property
    def device(self) -> Device:
        placement, arrays, chip = self.launch.placement, self.call.arrays, self.call.variant.own_target
        if chip and not placement.lanes and not any(array.view.gpu for array in arrays):
            placement = placement._replace(lanes=target_named(chip).traits.lanes)
        return choose_device(placement, arrays)

    def for_target(self, target: str) -> Plan:
        """This plan itself, unless another compiler has to compile its kernel again for that target."""
        return (self._retarget and self._retarget(target)) or self

    def require_cooperative(self) -> None:
        """Have all blocks resident at once, or the launch refused with the number that fits."""
        self._demands_cooperative = True
        self.geometry = self.geometry._replace(cooperative=True)

    @delaying_forks()
    def resident_blocks(self) -> int:
        executable = self.call.variant.loaded(self.device).executable
        check_geometry(self.geometry, self.device.limits, executable.shared_bytes, self.device.name)
        return executable.resident_blocks(self.geometry)

    @delaying_forks()
    def validate(self, traits: Traits, limits: Limits) -> Compilation:
        """Compile for a target that need not be present, and refuse what a launch there would refuse."""
        compilation = self.call.variant.compilation(traits)
        check_geometry(self.geometry, limits, compilation.program.shared_bytes, "the target")
        check_arrays(self.call.arrays, compilation.arrays)
        return compilation

    def run(self) -> None:
        with delaying_forks():
            launch, call, device = self.launch, self.call, self.device
        hooks = [record.__launch__ for record in call.records if hasattr(record, "__launch__")]
        for hook in hooks:
            hook(self)
        loaded = call.variant.loaded(device)
        check_arrays(call.arrays, loaded.compilation.arrays)
        stream, others = (
            choose_streams(launch.placement, device, call.arrays) if isinstance(device, Gpu) else (0, [])
        )
        start, driver_call, keep = launch.prepare(
            loaded.executable, device, self._demands_cooperative, stream
        )
        with self._ordered(stream, others):
            start(call.parameters)
            views = tuple(array.view for array in call.arrays)
            keep(views, sum(view.nbytes for view in views))

        # A shortcut neither calls hooks nor orders other streams.
        if not (hooks or others or _diversions):
            names_stream, cooperative = launch.placement.stream is not None, self._demands_cooperative
            precedent = Precedent(call, loaded, device, names_stream, cooperative, bool(driver_call))
            with delaying_forks():
                shortcuts = shortcuts_for(precedent)
            if shortcuts:
                launch.shortcuts[:] = [*shortcuts, *launch.shortcuts][:_SHORTCUTS]

    @contextlib.contextmanager
    def _ordered(self, stream: int, others: list[tuple[Gpu, int]]) -> Iterator[None]:
        """Put the launch after the work on its arguments' other streams, and before their later work."""
        gpu = self.device
        if not others or not isinstance(gpu, Gpu):
            yield
            return
        others = orderable(gpu, Streams(stream, others))
        for owner, other in others:
            gpu.order_after(stream, owner, other)
        yield
        # A user who names a stream wants the kernel to overlap the other streams, and orders them by hand.
        if self.launch.placement.stream is None:
            for owner, other in others:
                owner.order_after(other, gpu, stream)
