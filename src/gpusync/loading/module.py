"""The kernels and variables of a source or of compiled code, by name."""

from __future__ import annotations

import functools
import threading
from collections.abc import Iterator, Sequence
from typing import Any, Protocol, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from gpusync.loading import names
from gpusync.loading.builds import INSTANCE, instance_symbol
from gpusync.loading.image import Image
from gpusync.loading.kernel import Entry, ModuleKernel
from gpusync.runtime.device import Device
from gpusync.runtime.discovery import find_device


@runtime_checkable
class Source(Protocol):
    def image(self, file: str, instances: Sequence[str]) -> Image:
        """Compile, with these templates instantiated. `file` names the source in messages."""


class Module:
    """`module["name"]` is a kernel: any part of a C++ name will do, or a template with its arguments."""

    def __init__(
        self, code: Source | Image, file: str, source: str | None = None, instances: Sequence[str] = ()
    ) -> None:
        self.file = file
        self._compiler = code if isinstance(code, Source) else None
        self._source = source
        self._instances = list(instances)
        self._image = code.image(file, instances) if isinstance(code, Source) else code
        self._entries: dict[tuple[Image, str], Entry] = {}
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
        with self._lock:
            is_new = names.is_instance(name) and name not in self._instances and name not in self
            if self._compiler and is_new:
                self._instantiate(self._compiler, name)
            symbol = name in self._instances and instance_symbol(self.ptx, self._instances.index(name))
            hint = "\nName a template with its arguments, as in k<float, 2>." if self._compiler else ""
            symbol = symbol or names.the_one(name, self._image.module.kernels, "kernel", self.file, hint)
            return ModuleKernel(functools.partial(self._entry, names.readable(symbol)))

    def _entry(self, name: str) -> Entry:
        with self._lock:
            if (self._image, name) not in self._entries:
                symbol = names.the_one(name, self._image.module.kernels, "kernel", self.file)
                entry = self._entries[self._image, name] = Entry(self._image, symbol, self._source)
                entry.ran_on = functools.partial(setattr, self, "_last_device")
            return self._entries[self._image, name]

    def _instantiate(self, compiler: Source, name: str) -> None:
        """Compile again with one more kernel, and carry the variables over."""
        old, new = self._image, compiler.image(self.file, [*self._instances, name])
        self._instances.append(name)
        renamed = {names.readable(symbol): symbol for symbol in new.module.variables}
        for symbol in self._variables():
            # A variable whose initial value holds an address would point into the old image.
            if (successor := renamed.get(names.readable(symbol))) and not old.module.variable(
                symbol
            ).addresses:
                if symbol in old.written:
                    new.write(successor, old.written[symbol], None)
                for device in (find_device("cpu"), *old.on_gpus):
                    new.write(successor, old.read(symbol, device), device)
        self._image = new

    def _variables(self) -> list[str]:
        return [symbol for symbol in self._image.module.variables if INSTANCE not in symbol]

    def _variable(self, name: str) -> str:
        return names.the_one(name, self._variables(), "variable", self.file)

    def read(self, name: str, dtype: DTypeLike, device: object = None) -> NDArray[Any]:
        """A copy of a `__device__` or `__constant__` variable, by default from where a kernel last ran."""
        place = self._last_device if device is None else find_device(device)
        data, item = self._image.read(self._variable(name), place), np.dtype(dtype)
        if len(data) % item.itemsize:
            raise ValueError(f"{name} has {len(data)} bytes, which is no whole number of {item}")
        return np.frombuffer(bytearray(data), item)

    def write(self, name: str, value: ArrayLike, device: object = None) -> None:
        """Set a variable, or its first elements, to a NumPy array or scalar: on every device by default."""
        symbol = self._variable(name)
        if not isinstance(value, np.ndarray | np.generic):
            raise TypeError(f"PTX does not say what type {name} has; give a NumPy value, as in np.int32(5)")
        size = self._image.module.variable(symbol).size or 0
        if value.nbytes > size:
            raise ValueError(f"{name} has {size} bytes, and this {value.dtype} value has {value.nbytes}")
        place: Device | None = None if device is None else find_device(device)
        self._image.write(symbol, value.tobytes(), place)

    def __repr__(self) -> str:
        return f"<module {self.file}: {', '.join(self.kernels) or 'no kernels'}>"
