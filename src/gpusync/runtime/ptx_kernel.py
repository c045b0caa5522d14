"""Kernels that are given as PTX. NVIDIA's driver gets the text; the CPU and the checker get its translation."""

from __future__ import annotations

import functools
import struct
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpusync.frontends.ptx.guards import Extent, guarded, with_extents
from gpusync.frontends.ptx.module import Module
from gpusync.frontends.ptx.signatures import Parameter
from gpusync.frontends.python.signature import ArrayUse, Compilation
from gpusync.ir.program import Traits
from gpusync.runtime.call import BoundArray, Call, Variant
from gpusync.runtime.device import Device, Executable, LaunchError
from gpusync.runtime.gpu import Gpu
from gpusync.runtime.interop import view_of
from gpusync.runtime.kernel import Kernel, Size
from gpusync.runtime.launch import Launch, Plan
from gpusync.runtime.views import View
from gpusync.targets.target import Code, Target

_FLOAT_FORMATS = {2: "<e", 4: "<f", 8: "<d"}


@dataclass(eq=False)
class PtxCode(Code):
    text: str

    @property
    def assembly(self) -> str:
        return self.text

    @property
    def binary(self) -> bytes:
        return self.text.encode() + b"\0"


class PtxVariant(Variant):
    def __init__(self, kernel: PtxKernel, arrays: tuple[str, ...], cooperative: bool) -> None:
        super().__init__()
        self.kernel = kernel
        self.arrays = arrays
        self.cooperative = cooperative

    @functools.cached_property
    def _compilation(self) -> Compilation:
        program = self.kernel.module.program(self.kernel.symbol, self.cooperative)
        return Compilation(program, [ArrayUse(name) for name in self.arrays], lambda: True)

    def compilation(self, traits: Traits) -> Compilation:
        if traits.lanes != 32:
            raise LaunchError(f"{self.kernel.name} is PTX, whose warps have 32 lanes, not {traits.lanes}")
        return self._compilation

    def compile(self, target: Target) -> Code:
        if target.name.startswith("sm_"):
            return PtxCode(self.kernel.symbol, 0, self.kernel.module.text)
        if target.name.startswith("gfx"):
            raise LaunchError(f"{self.kernel.name} is PTX, which runs on NVIDIA GPUs and the CPU")
        return super().compile(target)

    def load(self, device: Device) -> Executable:
        size = self.kernel.signature.size
        if isinstance(device, Gpu):
            padded = with_extents(bytes(size), [Extent(0, 0, 0)] * len(self.arrays))
            return device.load_code(self.compile(device.target), len(padded))
        return device.load(guarded(self.compilation(device.target.traits).program, size, len(self.arrays)))


class PtxLaunch(Launch):
    def plan(self, /, *args: Any, **keywords: Any) -> Plan:
        assert isinstance(self.kernel, PtxKernel)
        return Plan(self, self.kernel.bind_for(self.geometry.cooperative, args, keywords))


class PtxKernel(Kernel):
    """Takes an array or an address for a pointer, a number for a number, and bytes for a struct."""

    def __init__(self, module: Module, symbol: str) -> None:
        super().__init__(symbol)
        self.module = module
        self.symbol = symbol
        self.signature = module.signature(symbol)
        self._variant = functools.cache(functools.partial(PtxVariant, self))

    def configure(self, grid: Size, block: Size, **options: Any) -> Launch:
        options["cluster"] = options.get("cluster") or self.signature.cluster
        launch = super().configure(grid, block, **options)
        return PtxLaunch(self, launch.geometry, launch.placement, [])

    def bind(self, /, *args: Any, **keywords: Any) -> Call:
        return self.bind_for(False, args, keywords)

    def bind_for(self, cooperative: bool, args: tuple[Any, ...], keywords: dict[str, Any]) -> Call:
        parameters = self.signature.parameters
        if keywords or len(args) != len(parameters):
            types = ", ".join(f"{each.size} bytes" if each.is_struct else each.type for each in parameters)
            raise TypeError(f"{self.name}({types}) takes {len(parameters)} arguments, by position")
        packed, arrays = bytearray(self.signature.size), []
        values = {f"argument {number}": value for number, value in enumerate(args)}
        for parameter, (name, value) in zip(parameters, values.items(), strict=True):
            if hasattr(value, "__dlpack__") or hasattr(value, "__cuda_array_interface__"):
                arrays.append(BoundArray(name, parameter.offset, view_of(value)))
                value = struct.pack("<Q", arrays[-1].view.address)
            data = _bytes_of(value, parameter)
            if len(data) != parameter.size:
                raise TypeError(f"{name} has {len(data)} bytes, and {self.name} takes {parameter.size}")
            packed[parameter.offset : parameter.offset + parameter.size] = data
        variant = self._variant(tuple(array.name for array in arrays), cooperative)
        return Call(
            variant, with_extents(bytes(packed), (_extent(array.view) for array in arrays)), arrays, values
        )


def _extent(view: View) -> Extent:
    low, high = view.extent
    return Extent(low, high - low, 0 if view.readonly else high - low)


def _bytes_of(value: Any, parameter: Parameter) -> bytes:
    if isinstance(value, np.generic):
        return value.tobytes()
    if isinstance(value, int | float) and (isinstance(value, float) or parameter.type.startswith("f")):
        return struct.pack(_FLOAT_FORMATS[parameter.size], value)
    if isinstance(value, int):
        return value.to_bytes(parameter.size, "little", signed=value < 0)
    return bytes(value)
