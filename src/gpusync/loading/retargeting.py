"""Which architecture a kernel is compiled for, if it was loaded with no `arch`.

It is first compiled for the default one, which needs no GPU and is what the CPU runs. It is compiled again
when it is launched on another GPU, or checked for another target.
"""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Protocol

from gpusync.frontends.python.signature import is_array
from gpusync.ir.source import CompileError
from gpusync.loading.arguments.opaque import as_stored
from gpusync.loading.arguments.packing import named_fields
from gpusync.loading.arguments.tensor_maps import TensorMap
from gpusync.loading.compilers import clang, nvcc
from gpusync.loading.compilers.builds import Options
from gpusync.loading.image import Image
from gpusync.runtime.arrays.interop import view_of
from gpusync.runtime.arrays.views import View
from gpusync.runtime.device import LaunchError
from gpusync.runtime.discovery import find_device
from gpusync.runtime.drivers.gpu import Gpu
from gpusync.runtime.launch.placement import Placement
from gpusync.targets.lookup import target_named


class Source(Protocol):
    def image(self, file: str, instances: Sequence[str]) -> Image:
        """Compile, with these templates instantiated. `file` names the source in messages."""

    @property
    def has_changed(self) -> bool:
        """Whether the user's files differ from those that went into the latest image."""


def arch_for(build: Options, target: str) -> str:
    """The target itself, unless it is another vendor's or the flags choose the architectures."""
    if clang.is_amd(target_named(target).name) != clang.is_amd(build.arch):
        return build.arch
    if clang.is_amd(target):
        chips = clang.without_architectures(build.flags)[1]
        return target if not chips or target in chips else build.arch
    if not (named := nvcc.without_architectures(build.flags)[1]):
        return target
    # As in a fat binary, a GPU gets the newest code that it can run.
    runnable = [each for each in named if nvcc.capability(each) <= nvcc.capability(target)]
    return nvcc.architecture(runnable) if runnable else build.arch


class Retargeting:
    """Compiles a source again for each target that needs a build of its own."""

    def __init__(self, build: Options, first: Source, source_for: Callable[[Options], Source]) -> None:
        # The process may be in another folder by the time that it compiles again.
        self._build = replace(build, includes=tuple(map(os.path.abspath, build.includes)))
        self._first = first
        self._source = functools.cache(lambda arch: source_for(replace(self._build, arch=arch)))

    def image(self, target: str, file: str, instances: Sequence[str]) -> Image | None:
        """None if the target is to run the first image."""
        first, arch = self._build.arch, arch_for(self._build, target)
        if arch == first:
            return None
        # A newer GPU can run an older one's PTX, which is the fallback if no new build can be made.
        can_run_first = not clang.is_amd(arch) and nvcc.capability(arch) > nvcc.capability(first)
        if self._first.has_changed:
            if can_run_first:
                return None
            raise CompileError(
                f"{file} has changed, and so cannot be compiled for {arch}", fix="load it again"
            )
        try:
            return self._source(arch).image(file, instances)
        except nvcc.UnknownArchitectureError:
            if can_run_first:
                return None
            raise


def gpu_target(asked: Placement, arguments: Iterable[object]) -> str | None:
    """The name of the target of the GPU that a launch goes to, or None for the CPU.

    `choose_device` needs packed arguments, and packing needs the compiled kernel. So this function goes by
    the first array's device, and leaves all errors to those later steps.
    """
    device = asked.device
    if device is None:
        placed = next((view for view in _views(arguments) if not view.mapped), None)
        device = placed.gpu if placed else None if asked.lanes else find_device()
    return device.target.name if isinstance(device, Gpu) and device.platform == "cuda" else None


def _views(values: Iterable[object]) -> Iterator[View]:
    for value in values:
        if is_array(value):
            with contextlib.suppress(TypeError, LaunchError):
                yield view_of(as_stored(value))
        elif isinstance(value, TensorMap):
            yield from _views([value.array])
        elif fields := named_fields("", value):
            yield from _views(field for _, field in fields)
        elif hasattr(value, "base"):  # This is a tensor that Triton reinterprets.
            yield from _views([value.base])
