"""The kernels and variables of a source or of compiled code, by name."""

from __future__ import annotations

import contextlib
import functools
import re
import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from gpusync.forks import delaying_forks
from gpusync.ir.source import CompileError
from gpusync.loading import names
from gpusync.loading.compilers.builds import INSTANCE, instance_symbol
from gpusync.loading.image import Image
from gpusync.loading.kernel import Entry, ModuleKernel
from gpusync.loading.retargeting import Retargeting, Source
from gpusync.runtime.device import Device
from gpusync.runtime.discovery import find_device
from gpusync.targets.cpu.variables import MODULE_MEMORY


class Module:
    """`module["name"]` is a kernel: any part of a C++ name will do, or a template with its arguments."""

    def __init__(
        self,
        code: Source | Image,
        file: str,
        source: str | None = None,
        instances: Sequence[str] = (),
        retargeting: Retargeting | None = None,
    ) -> None:
        self.file = file
        self._compiler = None if isinstance(code, Image) else code
        self._source = source
        self._instances = list(instances)
        self._image = code if isinstance(code, Image) else code.image(file, instances)
        self._retargeting = retargeting
        self._retargeted: dict[str, Image | None] = {}
        """Each target's own image, or None if it runs the first one."""
        self._entries: dict[tuple[str, str | None], Entry] = {}
        self._last_device = find_device("cpu")
        self._lock = threading.RLock()

    @property
    def ptx(self) -> str:
        """The compiled code, which for an AMD target is LLVM IR."""
        return self._image.module.text

    @property
    def kernels(self) -> list[str]:
        """The readable name of each kernel, with its parameters only where the name is overloaded."""
        short = [names.qualified(symbol) for symbol in self._image.module.kernels]
        pairs = zip(short, self._image.module.kernels, strict=True)
        return [name if short.count(name) == 1 else names.readable(symbol) for name, symbol in pairs]

    def __iter__(self) -> Iterator[str]:
        return iter(self.kernels)

    def __contains__(self, name: str) -> bool:
        return bool(names.matching(name, self._image.module.kernels))

    def __getitem__(self, name: str) -> ModuleKernel:
        with delaying_forks(), self._lock:
            is_new = names.is_instance(name) and name not in self._instances and name not in self
            if self._compiler and is_new:
                self._instantiate(self._compiler, name)
            symbol = name in self._instances and instance_symbol(self.ptx, self._instances.index(name))
            hint = "\nName a template with its arguments, as in k<float, 2>." if self._compiler else ""
            symbol = symbol or names.the_one(name, self._image.module.kernels, "kernel", self.file, hint)
            return self._kernel(names.readable(symbol))

    def _kernel(self, name: str) -> ModuleKernel:
        def retarget(target: str) -> ModuleKernel | None:
            find = functools.partial(self._entry, name, target)
            return ModuleKernel(find) if self._own_image(target) else None

        kernel = ModuleKernel(functools.partial(self._entry, name))
        if self._retargeting:
            kernel.retarget = functools.cache(retarget)
        return kernel

    def _entry(self, name: str, target: str | None = None) -> Entry:
        # Every launch calls this, so the lock is taken only to make a new entry.
        if entry := self._entries.get((name, target)):
            return entry
        with delaying_forks(), self._lock:
            if (name, target) not in self._entries:
                image = (self._own_image(target) if target else None) or self._image
                symbol = names.the_one(name, image.module.kernels, "kernel", self.file)
                entry = self._entries[name, target] = Entry(image, symbol, self._source)
                entry.ran_on = functools.partial(setattr, self, "_last_device")
            return self._entries[name, target]

    def _own_image(self, target: str) -> Image | None:
        with delaying_forks(), self._lock:
            if self._retargeting and target not in self._retargeted:
                if image := self._retargeting.image(target, self.file, self._instances):
                    _start_from(self._image, image)
                self._retargeted[target] = image
            return self._retargeted.get(target)

    def _image_on(self, device: Device) -> Image:
        return (self._own_image(device.target.name) if device.is_gpu else None) or self._image

    def _instantiate(self, compiler: Source, name: str) -> None:
        """Compile again with one more kernel, and carry the variables over."""
        try:
            old, new = self._image, compiler.image(self.file, [*self._instances, name])
        except CompileError as error:
            template = name.partition("<")[0].strip()
            if not re.search(rf"identifier [\"']{re.escape(template)}[\"']", error.message):
                raise
            raise names.NameNotFound(
                f"{self.file} declares no template {template} outside a namespace. "
                f"If it is inside one, name that too, as in app::{name}."
            ) from None
        self._instances.append(name)
        _write_each(old, old.written, new, None)
        _carry_over(old, new, find_device("cpu"))
        in_use = [image for image in (old, *self._retargeted.values()) if image]
        self._image, self._retargeted, self._entries = new, {}, {}
        for image in in_use:
            for gpu in image.on_gpus:
                _carry_over(image, self._image_on(gpu), gpu)

    def _variable(self, name: str, image: Image) -> str:
        return names.the_one(name, _variables(image), "variable", self.file)

    def read(self, name: str, dtype: DTypeLike, device: object = None) -> NDArray[Any]:
        """A copy of a `__device__` or `__constant__` variable, by default from where a kernel last ran."""
        place = self._last_device if device is None else find_device(device)
        image = self._image_on(place)
        data, item = image.read(self._variable(name, image), place), np.dtype(dtype)
        if len(data) % item.itemsize:
            raise ValueError(f"{name} has {len(data)} bytes, which is no whole number of {item}")
        return np.frombuffer(bytearray(data), item)

    def write(self, name: str, value: ArrayLike, device: object = None) -> None:
        """Set a variable, or its first elements, to a NumPy array or scalar: on every device by default."""
        place = None if device is None else find_device(device)
        image = self._image_on(place) if place else self._image
        symbol = self._variable(name, image)
        if not isinstance(value, np.ndarray | np.generic):
            raise TypeError(f"PTX does not say what type {name} has; give a NumPy value, as in np.int32(5)")
        size = image.module.variable(symbol).size or 0
        if value.nbytes > size:
            raise ValueError(f"{name} has {size} bytes, and this {value.dtype} value has {value.nbytes}")
        with delaying_forks(), self._lock:
            image.write(symbol, value.tobytes(), place)
            for other in () if place and place.is_gpu else filter(None, self._retargeted.values()):
                _write_each(image, {symbol: value.tobytes()}, other, place)

    def __repr__(self) -> str:
        return f"<module {self.file}: {', '.join(self.kernels) or 'no kernels'}>"


def _variables(image: Image) -> list[str]:
    return [symbol for symbol in image.module.variables if INSTANCE not in symbol]


def _counterparts(old: Image, new: Image) -> dict[str, str]:
    """For each variable in one build of a source, its symbol in another."""
    renamed = {names.readable(symbol): symbol for symbol in new.module.variables}
    return {
        symbol: counterpart
        for symbol in _variables(old)
        if (counterpart := renamed.get(names.readable(symbol)))
    }


def _write_each(old: Image, written: Mapping[str, bytes], new: Image, device: Device | None) -> None:
    """Write to one build what the host has written to the variables of another."""
    for symbol, counterpart in _counterparts(old, new).items():
        if symbol not in written:
            continue
        if len(data := written[symbol]) > (size := new.module.variable(counterpart).size or 0):
            raise ValueError(
                f"{names.readable(symbol)} has {size} bytes on {new.module.target}, and was given "
                f"{len(data)}; write it for one device at a time"
            )
        new.write(counterpart, data, device)


def _alike(old: Image, new: Image) -> Iterator[tuple[str, str]]:
    """The pairs from `_counterparts` whose bytes can be copied from one build to the other."""
    for symbol, counterpart in _counterparts(old, new).items():
        # A GPU also runs a module that has variables which the front end cannot read.
        with contextlib.suppress(CompileError):
            variable = old.module.variable(symbol)
            # A variable whose initial value holds an address would point into the old image.
            if not variable.addresses and variable.size == new.module.variable(counterpart).size:
                yield symbol, counterpart


def _carry_over(old: Image, new: Image, device: Device) -> None:
    for symbol, counterpart in _alike(old, new):
        new.write(counterpart, old.read(symbol, device), device)


def _start_from(first: Image, new: Image) -> None:
    """Give another target's image what the host has written, and the CPU's own copy of each variable.

    A variable whose size or initial value depends on the target keeps a copy of its own.
    """
    _write_each(first, first.written, new, None)
    for symbol, counterpart in _alike(first, new):
        original, variable = first.module.variable(symbol), new.module.variable(counterpart)
        if original.initial == variable.initial:
            MODULE_MEMORY.bytes_of(original)
            MODULE_MEMORY.share(variable, original)
