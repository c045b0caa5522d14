"""The device code that a program registers as it starts: its kernels and its variables."""

from __future__ import annotations

import functools
import itertools
import re
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from gpusync.checker.run.world.memory import Bytes
from gpusync.frontends.llvm.module import LlvmModule
from gpusync.frontends.module import Module
from gpusync.frontends.ptx.module import PtxModule
from gpusync.ir.program import Program, Variable
from gpusync.ir.source import remember_as
from gpusync.loading import fat_binaries, names
from gpusync.loading.compilers.nvcc import architecture
from gpusync.loading.cuda_source import may_lose_variables
from gpusync.loading.folded import SecondModule
from gpusync.loading.image import Image
from gpusync.loading.kernel import Entry
from gpusync.programs.device.code import linking
from gpusync.programs.device.code.hip_code import HipCode
from gpusync.programs.device.code.sources import DeviceSources, FoundSource
from gpusync.programs.device.memory import Block, Kind, Memory
from gpusync.programs.errors import NotModelled
from gpusync.programs.process.binaries import ONLY_MACHINE_CODE
from gpusync.programs.process.building import Built
from gpusync.programs.process.child import Process
from gpusync.programs.process.descriptions import NO_DESCRIPTION, Description, rebuilt
from gpusync.programs.process.elf import Elf
from gpusync.programs.process.hip_units import MARK_BYTES, HipUnits
from gpusync.targets.cpu.variables import MODULE_MEMORY
from gpusync.targets.lookup import target_named

_WRAPPER = "4xI2Q"
"""A fat binary's wrapper: its version, its fat binary, and in version 2 a list of linked ones."""
_LINKED = 2
_MANAGED = re.compile(r"\.attribute\s*\(\s*\.managed\s*\)[^;=\[]*?([\w$]+)\s*[;=\[]")
_AS_IT_IS = "code that was built elsewhere is checked as it is: races that nvcc optimised away are not seen"
_OF_A_LIBRARY = "-packages/cupy/"
"""A part of the path of each file whose kernels are a library's own operators."""
_LONGEST_NAME = 60
"""A longer name of a kernel loses its namespaces and template arguments."""


@dataclass(eq=False)
class Unit:
    """The device code of one source, or of the device linker. It is read only when it is needed."""

    wrapper: int
    file: Elf | None
    """The file that holds it, unless that is one of NVIDIA's."""
    is_relocatable: bool
    loaded: Module | None = None
    """Its code, if the program has loaded it by a call. Then it has no wrapper and no file."""
    description: Description = NO_DESCRIPTION
    source: Path | None = None
    """In a HIP program, the source that it was compiled from here."""


class Kernel(Entry):
    """A kernel as one GPU has loaded it, with that GPU's variables."""

    def __init__(
        self, image: Image, symbol: str, gpu: int, modules: Modules, description: Description
    ) -> None:
        super().__init__(image, symbol, next(iter(description.sources.values()), None))
        self.is_library = description.is_library
        self.name, parameters = description.kernels.get(symbol, (self.name, description.parameters))
        for number, (name, type_) in enumerate(parameters):
            self.parameters[number] = self.parameters[number]._replace(name=name, type=type_)
        if len(self.name) > _LONGEST_NAME:
            self.name = names.identifier(symbol)
        self.gpu, self._modules = gpu, modules
        self.placed_program = functools.cache(self._placed_program)
        self.dynamic_limit: int | None = None
        """The most dynamic shared memory that the program has asked to launch it with."""
        self.carveout = -1
        """The share of the cache that the program prefers as shared memory, which changes no result."""
        self.allows_large_clusters = False

    def _placed_program(self, cooperative: bool) -> Program:
        program = self.program(cooperative)
        for variable in program.module_variables():
            self._modules.place(variable, self.gpu)
        return program

    @functools.cached_property
    def shared_bytes(self) -> int:
        return self.program(False).shared_bytes

    @property
    def most_dynamic_bytes(self) -> int:
        unasked = self._modules.default_shared_bytes - self.shared_bytes
        return unasked if self.dynamic_limit is None else self.dynamic_limit


class Modules:
    """Kernels and variables are known by the addresses that stand for them in the host's code.

    Each GPU has its own copy of each, except that a managed variable exists once for all.
    """

    def __init__(self, process: Process, memory: Memory, built: Built) -> None:
        self._process, self._memory = process, memory
        self._built, self._sources = built, DeviceSources(built)
        self._hip = HipCode(built.units, built.target) if isinstance(built.units, HipUnits) else None
        self.default_shared_bytes = target_named(built.target).limits.static_shared_bytes
        self.remarks: dict[str, None] = {}
        """Notes for the report, on what the files whose kernels were loaded lack."""
        self.units: list[Unit] = []
        self.functions: dict[int, tuple[Unit, str]] = {}
        """The kernels of loaded units, by their handles."""
        self._managed: dict[tuple[Unit, str], Variable | None] = {}
        """Each managed variable, as the first image to load it has it."""
        self._pointers: dict[int, tuple[Unit, str]] = {}
        """The host's pointers to managed variables that have yet to be set, by their addresses."""
        self._images: dict[tuple[int, tuple[Unit, ...]], Image] = {}
        self._kernels: dict[tuple[Image, str], Kernel] = {}
        self._own_units: dict[Module, Unit] = {}
        self._symbol = functools.cache(lambda handle, address: process.string(address))

    def add(self, wrapper: int, is_relocatable: bool) -> None:
        mapping = self._process.mapping_at(wrapper)
        if self._hip:
            self.units.append(self._hip_unit(self._hip, wrapper, mapping and mapping.file))
            return
        description = Description(is_library=bool(mapping and _OF_A_LIBRARY in mapping.file.path))
        self.units.append(Unit(wrapper, mapping and mapping.file, is_relocatable, description=description))

    def _hip_unit(self, hip: HipCode, wrapper: int, file: Elf | None) -> Unit:
        """Relocatable code is linked as a whole, so its sources are one unit."""
        source = hip.units.marked(self._process.read(self._process.word(wrapper + 8), MARK_BYTES))
        if source and hip.units.is_relocatable:
            if first := next((each for each in self.units if each.source), None):
                return first
        return Unit(wrapper, file, is_relocatable=False, source=source)

    def add_managed(self, pointer: int, unit: Unit, symbol: str) -> None:
        self._pointers[pointer] = unit, symbol
        self._managed[unit, symbol] = None

    def add_loaded(self, module: Module, description: Description) -> Unit:
        unit = Unit(0, None, is_relocatable=False, loaded=module, description=description)
        for file, text in description.sources.items():
            remember_as(file, text)
        self._managed.update({(unit, symbol): None for symbol in _MANAGED.findall(module.text)})
        return unit

    def own_kernel(self, module: Module, symbol: str, gpu: int) -> Kernel:
        """A kernel that stands for one of the runtime's calls."""
        if module not in self._own_units:
            self._own_units[module] = self.add_loaded(module, NO_DESCRIPTION)
        return self._kernel(self._own_units[module], symbol, gpu)

    def has_kernel(self, function: int) -> bool:
        return function in self.functions or function in self._process.kernels

    def named(self, handle: int, name: int) -> tuple[Unit, str]:
        """What the unit with this handle has registered, by the name at this address."""
        return self.units[handle - 1], self._symbol(handle, name)

    def kernel(self, function: int, gpu: int) -> Kernel:
        unit, symbol = self.functions.get(function) or self.named(*self._process.kernels[function])
        return self._kernel(unit, symbol, gpu)

    def _kernel(self, unit: Unit, symbol: str, gpu: int) -> Kernel:
        image = self._image_of(unit, symbol, gpu)
        if (image, symbol) not in self._kernels:
            if symbol not in image.module.kernels:  # Only some of the linked sources have PTX.
                raise self._lack_of_ptx(unit, symbol, [])
            self._kernels[image, symbol] = Kernel(image, symbol, gpu, self, unit.description)
        return self._kernels[image, symbol]

    def block(self, unit: Unit, symbol: str, gpu: int) -> Block:
        return self.place(self._image_of(unit, symbol, gpu).module.variable(symbol), gpu)

    def place_managed(self) -> None:
        """Give the host its pointers to the `__managed__` variables."""
        while self._pointers:
            pointer, named = self._pointers.popitem()
            self._process.write(pointer, struct.pack("Q", self.block(*named, gpu=0).address))

    def place(self, variable: Variable, gpu: int) -> Block:
        contents = MODULE_MEMORY.bytes_of(variable, functools.partial(self._allocate, gpu))
        return self._memory.live[contents.ctypes.data]

    def reset(self, gpu: int) -> None:
        """Give a GPU's variables their first values again. Managed ones stay as they are."""
        self._images = {key: image for key, image in self._images.items() if key[0] != gpu}
        self._kernels = {key: kernel for key, kernel in self._kernels.items() if kernel.gpu != gpu}

    def _image_of(self, unit: Unit, symbol: str, gpu: int) -> Image:
        units = tuple(each for each in self.units if each.is_relocatable) if unit.is_relocatable else (unit,)
        if (gpu, units) not in self._images:
            self._images[gpu, units] = self._load(units, symbol, gpu)
        return self._images[gpu, units]

    def _fat_binaries(self, unit: Unit) -> Iterator[bytes]:
        version, own, listed = self._process.unpack(_WRAPPER, unit.wrapper)
        linked = iter(map(self._process.word, itertools.count(listed, 8)).__next__, 0)
        for start in linked if version == _LINKED else [own]:
            _, header, size = self._process.unpack(fat_binaries.HEADER.format, start)
            yield self._process.read(start, header + size)

    def _lack_of_ptx(self, unit: Unit, symbol: str, others: Sequence[fat_binaries.PtxImage]) -> NotModelled:
        what = f"`{names.identifier(symbol)}` in {unit.file.name if unit.file else 'a library of NVIDIA'}"
        if not others:
            return NotModelled(f"{what} has no PTX, only machine code; {fat_binaries.ADD_PTX}")
        newest = architecture([each.arch for each in others])
        return NotModelled(f"{what} has no PTX that {self._built.target} can run; give `--target {newest}`")

    def _loaded_image(self, loaded: Module, description: Description) -> Image:
        """Each GPU reads the text again, and so has its own variables."""
        if isinstance(loaded, LlvmModule):
            return Image(LlvmModule(loaded.text, loaded.file))
        if description != NO_DESCRIPTION:
            return _described_image(PtxModule(loaded.text, loaded.file), description)
        self.remarks[_AS_IT_IS] = None
        source = FoundSource(self._built.executable, loaded.target, loaded.text)
        return Image(PtxModule(loaded.text, loaded.file), source.ptx)

    def _registered_image(self, units: tuple[Unit, ...], wanted: str) -> Image:
        if self._hip and units[0].source:
            return self._hip.image(units[0].source)
        if self._hip:
            raise NotModelled(f"`{names.identifier(wanted)}` {ONLY_MACHINE_CODE}")
        held = [list(fat_binaries.images(data)) for unit in units for data in self._fat_binaries(unit)]
        chosen = [best for each in held if (best := fat_binaries.best_image(each, self._built.target))]
        if units[0].description.is_library:
            # A library has PTX only for the newest GPUs, which is used here for every target.
            chosen = [image for each in held for image in each[-1:]]
        if not chosen:
            raise self._lack_of_ptx(units[0], wanted, [image for each in held for image in each])
        texts = [image.text() for image in chosen]
        text, file = linking.linked(texts), units[0].file
        if file and (not self._built.recipe or Path(file.path) != self._built.executable.resolve()):
            module = PtxModule(text, f"<PTX {self.units.index(units[0]) + 1} of {file.name}>")
            if not units[0].description.is_library:
                self.remarks.update(dict.fromkeys(_shortcomings(file, module)))
                remember_as(module.file, text)
            parts = [
                FoundSource(Path(file.path), each.arch, own) for each, own in zip(chosen, texts, strict=True)
            ]
            return Image(module, lambda files: linking.linked([part.ptx(files) for part in parts]))
        module = PtxModule(text, linking.FILE)
        arguments = module, units[0].is_relocatable
        unoptimised = functools.partial(self._sources.unoptimised, *arguments)
        may_lose = functools.partial(self._sources.may_lose_variables, *arguments)
        edited = functools.partial(self._sources.ptx, *arguments)
        return Image(module, edited, SecondModule(module, unoptimised, may_lose))

    def _load(self, units: tuple[Unit, ...], wanted: str, gpu: int) -> Image:
        loaded = units[0].loaded
        image = (
            self._loaded_image(loaded, units[0].description)
            if loaded
            else self._registered_image(units, wanted)
        )
        for symbol in image.module.managed if isinstance(image.module, LlvmModule) else ():
            self._managed.setdefault((units[0], symbol), None)
        for (unit, symbol), first in self._managed.items():
            if unit in units and first:
                self.place(first, gpu)
                MODULE_MEMORY.share(image.module.variable(symbol), first)
            elif unit in units:
                self._managed[unit, symbol] = image.module.variable(symbol)
        return image

    def _allocate(self, gpu: int, variable: Variable) -> Bytes:
        kind = Kind.MANAGED if variable in self._managed.values() else Kind.DEVICE
        block = self._memory.allocate(variable.size or 1, kind, None, gpu)
        block.name = variable.name
        if variable.element_size > 1:
            block.element_size = variable.element_size
        return block.bytes


def _described_image(module: PtxModule, description: Description) -> Image:
    edited, unoptimised = (
        functools.lru_cache(8)(functools.partial(rebuilt, saved))
        for saved in (description.rebuild, description.unoptimised)
    )
    second = SecondModule(
        module, unoptimised, lambda: any(map(may_lose_variables, description.sources.values()))
    )
    return Image(module, edited, second if description.unoptimised else None)


def _shortcomings(file: Elf, module: PtxModule) -> Iterator[str]:
    """Notes on what cannot be checked or reported in a file that was built elsewhere."""
    if ".debug_info" not in module.text:  # With -G nothing is optimised.
        yield _AS_IT_IS
    if not re.search(r"\.file\s", module.text):
        yield f"{file.name} has no lines for its kernels, so no waivers or source fixes: add `-lineinfo`"
    if not file.has_lines:
        yield f"{file.name} has no lines for its host code: add `-g`"
