"""The device code that a program registers as it starts: its PTX, its kernels and its variables."""

from __future__ import annotations

import functools
import os
import struct
from dataclasses import dataclass

from gpusync.checker.run.memory import Bytes
from gpusync.frontends.ptx.module import PtxModule
from gpusync.ir.program import Program, Variable
from gpusync.loading import names
from gpusync.loading.folded import SecondModule
from gpusync.loading.image import Image
from gpusync.loading.kernel import Entry
from gpusync.programs.device import linking
from gpusync.programs.device.memory import Block, Kind, Memory
from gpusync.programs.device.sources import DeviceSources
from gpusync.programs.errors import NotModelled
from gpusync.programs.process.building import Built
from gpusync.programs.process.child import Process
from gpusync.targets.cpu.variables import MODULE_MEMORY

_CONTAINER = struct.Struct("<I2xHQ")
"""A fat binary's magic number, and the sizes of its header and of its images."""
_IMAGE = struct.Struct("<H2xIQ")
"""An image's kind, and the sizes of its header and of its contents."""
_PTX = 1
_LONGEST_NAME = 60
"""A longer one loses its namespaces and template arguments."""
DEFAULT_SHARED_BYTES = 48 << 10


@dataclass(eq=False)
class Unit:
    """What one source contributes."""

    ptx: str
    """Empty if it was compiled elsewhere, to machine code or to compressed PTX."""
    is_relocatable: bool


class Kernel(Entry):
    """A kernel as one GPU has loaded it, with that GPU's variables."""

    def __init__(self, image: Image, symbol: str, gpu: int, modules: Modules) -> None:
        super().__init__(image, symbol)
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
        return DEFAULT_SHARED_BYTES - self.shared_bytes if self.dynamic_limit is None else self.dynamic_limit


class Modules:
    """Kernels and variables are known by the addresses that stand for them in the host's code.

    Each GPU has its own copy of each, except that a managed variable exists once for all.
    """

    def __init__(self, process: Process, memory: Memory, built: Built) -> None:
        self._process, self._memory = process, memory
        self._sources = DeviceSources(built)
        self.units: list[Unit] = []
        self.functions: dict[int, tuple[Unit, str]] = {}
        self.variables: dict[int, tuple[Unit, str]] = {}
        self._managed: dict[tuple[Unit, str], Variable | None] = {}
        """Each managed variable, as the first image to load it has it."""
        self._pointers: dict[int, tuple[Unit, str]] = {}
        """The host's pointers to managed variables that have yet to be set, by their addresses."""
        self._images: dict[tuple[int, tuple[Unit, ...]], Image] = {}
        self._kernels: dict[tuple[Image, str], Kernel] = {}

    def add(self, wrapper: int, is_relocatable: bool) -> None:
        start = self._process.word(wrapper + 8)
        _, header, size = self._process.unpack(_CONTAINER.format, start)
        images, ptx = self._process.read(start + header, size), b""
        while images:
            kind, header, size = _IMAGE.unpack_from(images)
            if kind == _PTX and (text := images[header : header + size]).lstrip().startswith(
                (b".ver", b"//")
            ):
                ptx = text.rstrip(b"\0")
            images = images[header + size :]
        self.units.append(Unit(os.fsdecode(ptx), is_relocatable))

    def add_managed(self, pointer: int, unit: Unit, symbol: str) -> None:
        self._pointers[pointer] = unit, symbol
        self._managed[unit, symbol] = None

    def kernel(self, function: int, gpu: int) -> Kernel:
        unit, symbol = self.functions[function]
        image = self._image_of(unit, symbol, gpu)
        if (image, symbol) not in self._kernels:
            self._kernels[image, symbol] = Kernel(image, symbol, gpu, self)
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
        if not unit.ptx:
            raise NotModelled(f"{symbol} is in a file that has no readable PTX; give its source instead")
        units = tuple(each for each in self.units if each.is_relocatable) if unit.is_relocatable else (unit,)
        if (gpu, units) not in self._images:
            self._images[gpu, units] = self._load(units, gpu)
        return self._images[gpu, units]

    def _load(self, units: tuple[Unit, ...], gpu: int) -> Image:
        module = PtxModule(linking.linked([unit.ptx for unit in units]), linking.FILE)
        edited = functools.partial(self._sources.ptx, module, units[0].is_relocatable)
        unoptimised = functools.partial(self._sources.unoptimised, module, units[0].is_relocatable)
        may_lose = functools.partial(self._sources.may_lose_variables, module, units[0].is_relocatable)
        image = Image(module, edited, SecondModule(module, unoptimised, may_lose))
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
