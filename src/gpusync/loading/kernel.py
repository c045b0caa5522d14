"""A kernel of a loaded module. An NVIDIA GPU runs its PTX; the CPU and the checker run its translation."""

from __future__ import annotations

import functools
import itertools
from abc import abstractmethod
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from gpusync.frontends.python.signature import ArrayUse, Compilation, is_array
from gpusync.ir.program import Function, Program, Traits
from gpusync.loading import names
from gpusync.loading.arguments.declarations import Declaration, declarations
from gpusync.loading.arguments.extents import Extent, guards_for, with_extents
from gpusync.loading.arguments.local_memory import LocalMemory, with_local_memory
from gpusync.loading.arguments.opaque import is_opaque
from gpusync.loading.arguments.packing import Packer, struct_code
from gpusync.loading.compilers.clang import is_amd
from gpusync.loading.edited.files import Files, Unfolded, Variation, Vary
from gpusync.loading.edited.kernels import edited_program
from gpusync.loading.image import Image
from gpusync.loading.retargeting import gpu_target
from gpusync.loading.shapes import with_shapes
from gpusync.runtime.arrays.views import View
from gpusync.runtime.device import ClusterError, Device, Executable, Geometry, LaunchError
from gpusync.runtime.launch.call import Call, Loaded, Variant
from gpusync.runtime.launch.kernel import Kernel, Size
from gpusync.runtime.launch.launch import Launch, Plan
from gpusync.runtime.launch.shortcut import Shortcut
from gpusync.runtime.launch.trace import Trace
from gpusync.targets.nvptx.code import Ptx
from gpusync.targets.target import Code, Target

ANY_SIZES = Geometry((1, 1, 1), (1, 1, 1))
"""The geometry that is used where a kernel is only compiled, and not launched."""


class Entry:
    """A kernel in one image."""

    def __init__(self, image: Image, symbol: str, source: str | None = None) -> None:
        self.image = image
        self.module = module = image.module
        self.symbol = symbol
        self.source = source
        self.name = names.qualified(symbol)
        self.signature = module.signature(symbol)
        self.parameters = declarations(module, symbol, source)
        self.ran_on: Callable[[Device], None] = lambda device: None
        self.shortcuts: dict[Hashable, list[Shortcut]] = {}
        self.program = functools.cache(
            lambda cooperative: with_shapes(module.program(symbol, cooperative), source)
        )
        self._varied = functools.lru_cache(maxsize=8)(self._varied_program)
        self._loads = functools.cache(functools.partial(module.parameter_loads, symbol))
        self._variant = functools.cache(functools.partial(ModuleVariant, self))

    def __str__(self) -> str:
        return f"{self.name}({', '.join(map(str, self.parameters))})"

    def fit(self, geometry: Geometry) -> Geometry:
        """Refuse sizes that the kernel was not compiled for, and fill in its compiled cluster size."""
        most, block, cluster = self.signature.most_threads, self.signature.block, self.signature.cluster
        if most and geometry.threads > most:
            raise LaunchError(
                f"{self.name} has launch bounds of {most} threads, and the block has {geometry.threads}"
            )
        if block and geometry.block != block and geometry is not ANY_SIZES:
            raise LaunchError(f"{self.name} was compiled for blocks of {block}, not {geometry.block}")
        if cluster and geometry.clustered and geometry.cluster != cluster:
            raise ClusterError(f"{self.name} was compiled for clusters of {cluster}, not {geometry.cluster}")
        return geometry._replace(cluster=cluster or geometry.cluster)

    def edited_program(self, cooperative: bool, files: Files) -> Program:
        return edited_program(self.module, self.image.rebuild, self.symbol, cooperative, files)

    def vary(self, cooperative: bool) -> Vary | None:
        return functools.partial(self._varied, cooperative) if self.image.varied else None

    def _varied_program(self, cooperative: bool, variation: Variation, files: Files) -> Program:
        assert self.image.varied
        rebuild = functools.partial(self.image.varied, variation)
        return edited_program(self.module, rebuild, self.symbol, cooperative, files)

    def unfolded(self, cooperative: bool) -> Unfolded | None:
        if not (second := self.image.second):
            return None
        return second.unfolded(self.symbol, self.program(cooperative), cooperative, self.source)

    def packed_size(self, arrays: int) -> int:
        """The bytes of the kernel's parameters, followed by the extents of that many arrays."""
        return len(with_extents(bytes(self.signature.size), [Extent(0, 0, 0)] * arrays))

    def call(
        self,
        arguments: Sequence[tuple[Declaration, Any]],
        values: dict[str, Any],
        cooperative: bool,
        dimensions: int = 1,
    ) -> Call:
        """Pack `arguments`. `values` are what the user gave, where one value may fill several parameters."""
        packer = Packer(self.signature.size)
        for parameter, value in arguments:
            packer.add(parameter, value, self._loads(parameter.slot.name) if parameter.slot.is_struct else {})
        if self.signature.dimensions_at is not None:
            packer.bytes[self.signature.dimensions_at] = dimensions
        arrays = tuple((array.name, array.offset) for array in packer.arrays)
        variant = self._variant(arrays, tuple(packer.addresses), cooperative, *packer.local.items())
        extents = (_extent(array.view) for array in packer.arrays)
        return Call(variant, with_extents(bytes(packer.bytes), extents), packer.arrays, values)


def _extent(view: View) -> Extent:
    low, high = view.extent
    return Extent(low, high - low, 0 if view.readonly else high - low)


class ModuleVariant(Variant):
    """A loaded kernel, specialised for the positions of its array arguments and its sizes of local memory."""

    def __init__(
        self,
        entry: Entry,
        arrays: tuple[tuple[str, int], ...],
        addresses: tuple[str, ...],
        cooperative: bool,
        *local: tuple[str, LocalMemory],
    ) -> None:
        super().__init__()
        self._entry = entry
        self._uses = [ArrayUse(name) for name, _ in arrays]
        self._pointers = tuple(offset for _, offset in arrays)
        self._addresses = addresses
        self._cooperative = cooperative
        self._sized = functools.lru_cache(16)(lambda program: with_local_memory(program, dict(local)))
        self.own_target = entry.module.target if is_amd(entry.module.target) else None

    @functools.cached_property
    def _program(self) -> Program:
        return self._sized(self._entry.program(self._cooperative))

    def compilation(self, traits: Traits) -> Compilation:
        name = self._entry.name
        if refusal := self._entry.module.refusal(traits):
            raise LaunchError(f"{name} {refusal}")
        if not traits.checks:
            # A GPU needs no translation, so it also runs what the front end does not model.
            return Compilation(Program(Function(name)), self._uses, lambda: True)
        if self._addresses:
            raise LaunchError(
                f"argument '{self._addresses[0]}' of {name} is a bare address, so its extent is unknown; "
                "pass the array itself, and write a struct that holds pointers as a tuple"
            )
        return Compilation(self._program, self._uses, lambda: True)

    def edited_program(self, files: Files) -> Program:
        return self._sized(self._entry.edited_program(self._cooperative, files))

    def vary(self) -> Vary | None:
        vary = self._entry.vary(self._cooperative)
        return vary and (lambda variation, files: self._sized(vary(variation, files)))

    def unfolded(self) -> Unfolded | None:
        return self._entry.unfolded(self._cooperative)

    def compile(self, target: Target) -> Code:
        if self.own_target or target.traits.checks or "lockstep" in target.traits.features:
            return super().compile(target)
        return Ptx(self._entry.symbol, 0, self._entry.module.text)

    def load(self, device: Device) -> Executable:
        entry, size = self._entry, self._entry.signature.size
        if not device.is_gpu or self.own_target:
            program = self.compilation(device.target.traits).program
            return device.load_guarded(program, guards_for(program, size, self._pointers))
        gpu, handle = entry.image.loaded(device)
        offsets = [parameter.offset for parameter in entry.signature.parameters]
        return gpu.executable(handle, entry.symbol, entry.packed_size(len(self._uses)), offsets)

    def loaded(self, device: Device) -> Loaded:
        self._entry.ran_on(device)
        return super().loaded(device)


class LoadedKernel(Kernel):
    """A kernel from another compiler, which may adjust a launch's sizes once it has seen the arguments."""

    retarget: Callable[[str], LoadedKernel | None] | None = None
    """Gives this kernel compiled for a target, or None if this build serves. Unset if `arch` was given."""

    def for_target(self, target: str | None) -> LoadedKernel:
        return (self.retarget(target) if target and self.retarget else None) or self

    def compile(self, /, *args: Any, target: str = "sm_90", **keywords: Any) -> Code:
        kernel = self.for_target(target if target.startswith(("sm_", "gfx")) else None)
        return Kernel.compile(kernel, *args, target=target, **keywords)

    def configure(self, grid: Size, block: Size, **options: Any) -> Launch:
        launch = super().configure(grid, block, **options)
        return LoadedLaunch(self, launch)

    def bind(self, /, *args: Any, **keywords: Any) -> Call:
        return self.specialise(ANY_SIZES, args, keywords)[0]

    @abstractmethod
    def specialise(
        self, asked: Geometry, args: tuple[Any, ...], keywords: dict[str, Any]
    ) -> tuple[Call, Geometry]:
        """The call, and the sizes that it runs with."""


class LoadedLaunch(Launch):
    """A launch whose build and final sizes are chosen at each call, from the arguments."""

    def __init__(self, kernel: LoadedKernel, asked: Launch) -> None:
        super().__init__(kernel, asked.geometry, asked.placement, asked.shortcuts)
        self.stream_owner = asked.stream_owner
        self._loaded = kernel
        self._sized = functools.cache(
            lambda geometry: Launch(kernel, geometry, asked.placement, asked.shortcuts)
        )

    def plan(self, /, *args: Any, **keywords: Any) -> Plan:
        follows = self._loaded.retarget is not None
        target = gpu_target(self.placement, (*args, *keywords.values())) if follows else None
        return self.plan_for(target, args, keywords)

    def plan_for(self, target: str | None, args: tuple[Any, ...], keywords: dict[str, Any]) -> Plan:
        kernel = self._loaded.for_target(target)
        call, geometry = kernel.specialise(self.geometry, args, keywords)

        def retarget(other: str) -> Plan | None:
            return None if self._loaded.for_target(other) is kernel else self.plan_for(other, args, keywords)

        return Plan(self._sized(geometry), call, retarget)


class ModuleKernel(LoadedKernel):
    """Takes an array for a pointer, a number for a number, and a tuple or a ctypes structure for a struct."""

    def __init__(self, find: Callable[[], Entry]) -> None:
        """A module is compiled again for each new template, so a kernel asks it for its current entry."""
        self._find = find
        super().__init__(self.entry.name)
        # Each `module[name]` is a new object.
        self._shortcuts = self.entry.shortcuts

    @property
    def entry(self) -> Entry:
        return self._find()

    @property
    def parameter_names(self) -> list[str]:
        return [parameter.name for parameter in self.entry.parameters]

    def configure(self, grid: Size, block: Size, **options: Any) -> Launch:
        launch = super().configure(grid, block, **options)
        if self.entry.signature.dimensions_at is not None:
            axes = (len(sizes) if isinstance(sizes, tuple | list) else 1 for sizes in (grid, block))
            launch.geometry = launch.geometry._replace(dimensions=max(axes))
        return launch

    def specialise(
        self, asked: Geometry, args: tuple[Any, ...], keywords: dict[str, Any]
    ) -> tuple[Call, Geometry]:
        entry = self.entry
        values = dict(zip(self.parameter_names, args, strict=False)) | keywords
        if len(args) + len(keywords) != len(entry.parameters) or any(
            p.name not in values for p in entry.parameters
        ):
            given = ", ".join([f"{len(args)} argument{'s' * (len(args) != 1)}", *keywords])
            raise TypeError(f"{entry} takes {len(entry.parameters)}, and was given {given}")
        arguments = [(parameter, values[parameter.name]) for parameter in entry.parameters]
        ordered = {parameter.name: value for parameter, value in arguments}
        call, geometry = entry.call(arguments, ordered, asked.cooperative, asked.dimensions), entry.fit(asked)
        codes = [struct_code(parameter, value) for parameter, value in arguments]
        is_plain = all(array.view.contiguous for array in call.arrays) and not any(
            map(is_opaque, ordered.values())
        )
        if geometry == asked and all(codes) and is_plain and entry.signature.dimensions_at is None:
            call.trace = functools.partial(self._trace, entry, ordered, codes, len(args), asked.cooperative)
        return call, geometry

    def _trace(
        self,
        entry: Entry,
        values: dict[str, Any],
        codes: list[str],
        positional: int,
        cooperative: bool,
        trace: Trace,
    ) -> None:
        trace.require(f"{trace.constant(self._find)}() is {trace.constant(entry)}")
        trace.require(f"launch.geometry.cooperative is {cooperative}")
        if entry.signature.most_threads or entry.signature.block or entry.signature.cluster:
            fit = trace.constant(functools.lru_cache(entry.fit))
            trace.require(f"{fit}(launch.geometry) == launch.geometry")
        args, named = trace.arguments(positional, list(values)[positional:])
        extent_offsets = (entry.packed_size(arrays) for arrays in itertools.count())
        for parameter, value, source, code in zip(
            entry.parameters, values.values(), [*args, *named.values()], codes, strict=True
        ):
            if is_array(value):
                trace.pointer(source, value, next(extent_offsets))
            else:
                trace.require_type(source, value)
                trace.number("0" if value is None else source, code, parameter.slot.offset)
        trace.on_accepted.append(f"{trace.constant(entry.ran_on)}(device)")
