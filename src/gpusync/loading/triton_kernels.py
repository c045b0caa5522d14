"""Triton kernels, compiled by Triton as it would for these arguments, but with no GPU."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpusync.frontends.llvm.module import LlvmModule
from gpusync.frontends.module import Module
from gpusync.frontends.ptx.module import PtxModule
from gpusync.frontends.python.definitions import Definition
from gpusync.frontends.python.signature import is_array
from gpusync.loading.arguments import triton_descriptors
from gpusync.loading.arguments.opaque import as_stored, is_opaque
from gpusync.loading.compilers.clang import is_amd
from gpusync.loading.compilers.nvcc import capability
from gpusync.loading.compilers.triton_builds import TritonBuild
from gpusync.loading.image import Image
from gpusync.loading.kernel import Entry, LoadedKernel
from gpusync.runtime.arrays.interop import view_of
from gpusync.runtime.device import Geometry, LaunchError
from gpusync.runtime.launch.call import Call
from gpusync.runtime.launch.launch import Launch, Plan
from gpusync.runtime.launch.refusals import sizes
from gpusync.targets.lookup import target_named


@dataclass(frozen=True)
class _Tensor:
    """The only attributes of a tensor that Triton reads."""

    address: int
    dtype: str

    def data_ptr(self) -> int:
        return self.address


class TritonKernel(LoadedKernel):
    """Launched as in Triton, `kernel[grid](...)`. The block's size and shared memory are Triton's choice."""

    any_block = "1"

    def __init__(self, wrapped: Any, arch: str) -> None:
        from triton.backends.compiler import BaseBackend, GPUTarget
        from triton.compiler import make_backend
        from triton.runtime.jit import create_function_from_signature

        self._wrappers = []
        while not hasattr(wrapped, "params"):
            self._wrappers.append(wrapped)
            wrapped = wrapped.fn
        self._function = wrapped
        super().__init__(wrapped.__name__)
        self.definition = Definition(wrapped.fn)
        if is_amd(arch):
            self._target = GPUTarget("hip", arch, target_named(arch).traits.lanes)
        else:
            self._target = GPUTarget("cuda", capability(arch), 32)
        self._backend = make_backend(self._target)
        if is_amd(arch):
            # Told that a tensor is small, Triton would use buffer accesses, which hide a negative index.
            self._backend.get_tensor_specialization = BaseBackend.get_tensor_specialization
        self._binder = create_function_from_signature(wrapped.signature, wrapped.params, self._backend)
        self._entry = functools.cache(self._entry_in)

    def _entry_in(self, code: str) -> Entry:
        module: Module
        if self._target.backend == "hip":
            module = LlvmModule(code, f"<LLVM IR of {self.name}>", target=self._target.arch)
        else:
            module = PtxModule(code, f"<PTX of {self.name}>")
        return Entry(Image(module), module.kernels[0])

    def __getitem__(self, grid: Any) -> Launch:
        return _TritonLaunch(self, grid)

    @property
    def parameter_names(self) -> list[str]:
        return list(self.definition.signature.parameters)

    def with_meta_parameters(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> dict[str, Any]:
        """The keywords, with those that `triton.heuristics` and a lone `triton.Config` add."""
        keywords = dict(keywords)
        for wrapper in self._wrappers:
            if len(configs := getattr(wrapper, "configs", ())) > 1:
                raise LaunchError(
                    f"{self.name} is autotuned, and only a GPU can choose among its {len(configs)} "
                    f"configurations; check each, as in "
                    f"gs.check({self.name}.fn[grid], ..., **config.all_kwargs())"
                )
            for config in configs:
                if config.pre_hook:
                    raise LaunchError(
                        f"{self.name}'s configuration has a pre_hook, which is not modelled; do its work "
                        f"first, and use {self.name}.fn[grid] with **config.all_kwargs()"
                    )
                keywords |= config.all_kwargs()
            for name, heuristic in getattr(wrapper, "values", {}).items():
                keywords[name] = heuristic(dict(zip(wrapper.arg_names, args, strict=False)) | keywords)
        return keywords

    def specialise(
        self, asked: Geometry, args: tuple[Any, ...], keywords: dict[str, Any]
    ) -> tuple[Call, Geometry]:
        keywords = self.with_meta_parameters(args, keywords)
        given = self.bound(args, keywords)
        build = self._build(args, {"debug": bool(self._function.debug)} | keywords)
        compiled = build.run(())
        metadata, types = compiled.metadata, build.types
        if metadata.profile_scratch_size:
            raise LaunchError(
                f"{self.name} needs the scratch memory of Triton's profiler, which is not modelled"
            )
        entry = self._entry(build.code_in(compiled))
        entry.image.rebuild = build.code
        grid, layouts = (
            (asked.grid[0] * metadata.num_ctas, *asked.grid[1:]),
            iter(metadata.tensordesc_meta or ()),
        )
        passed = [
            item for name, value in given.items() for item in _run_time(name, value, types[name], layouts)
        ]
        if size := metadata.global_scratch_size * math.prod(grid):
            passed.append(("Triton's descriptors", triton_descriptors.scratch(size, [x for _, x in passed])))
        passed += [("scratch", None)] * (len(entry.parameters) - len(passed))
        arguments = [
            (p._replace(name=name), value) for p, (name, value) in zip(entry.parameters, passed, strict=True)
        ]
        cooperative = asked.cooperative or metadata.launch_cooperative_grid
        geometry = Geometry(
            grid,
            (self._target.warp_size * metadata.num_warps, 1, 1),
            metadata.shared,
            (metadata.num_ctas, 1, 1),
            cooperative,
        )
        return entry.call(arguments, given, cooperative), geometry

    def bound(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> dict[str, Any]:
        """The arguments by name, without options such as `num_warps`."""
        parameters = self.definition.signature.parameters
        own = {name: value for name, value in keywords.items() if name in parameters}
        return self.definition.bind(args, own)

    def _build(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> TritonBuild:
        keywords = {name: _for_triton(value) for name, value in keywords.items()}
        bound, specialisation, options = self._binder(*map(_for_triton, args), **keywords)
        options, types, constants, attributes = self._function._pack_args(
            self._backend, keywords, bound, specialisation, options
        )
        return TritonBuild(self._function, types, constants, attributes, self._target, vars(options))


class _TritonLaunch(Launch):
    """Triton's grid may be a function of the arguments."""

    def __init__(self, kernel: TritonKernel, grid: Any) -> None:
        any_launch = kernel.configure(1, 1)
        super().__init__(kernel, any_launch.geometry, any_launch.placement, [])
        self._triton = kernel
        self._grid = grid

    def plan(self, /, *args: Any, **keywords: Any) -> Plan:
        return self._with_grid(args, keywords).plan(*args, **keywords)

    def plan_for(self, target: str | None, args: tuple[Any, ...], keywords: dict[str, Any]) -> Plan:
        return self._with_grid(args, keywords).plan_for(target, args, keywords)

    def _with_grid(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> Launch:
        kernel, grid = self._triton, self._grid
        if callable(grid):
            grid = grid(kernel.bound(args, kernel.with_meta_parameters(args, keywords)))
        return kernel.configure(sizes(grid, "the grid"), 1)


def _for_triton(value: Any) -> Any:
    if isinstance(value, tuple):
        items = list(map(_for_triton, value))
        return value._make(items) if hasattr(value, "_make") else tuple(items)
    if descriptor := triton_descriptors.as_descriptor(value):
        descriptor.base = _for_triton(descriptor.base)
        return descriptor
    if _is_reinterpreted(value):
        return _Tensor(_for_triton(value.base).address, str(value.dtype))
    if is_array(value):
        view = view_of(as_stored(value))
        return _Tensor(view.address, str(value.dtype) if is_opaque(value) else view.dtype.name)
    return value.item() if isinstance(value, np.generic) else value


def _is_reinterpreted(value: object) -> bool:
    return type(value).__name__ == "TensorWrapper"


def _run_time(name: str, value: Any, type_: Any, layouts: Iterator[Any]) -> Iterator[tuple[str, Any]]:
    """The arguments that remain parameters: Triton compiles in each constexpr, None and integer 1."""
    if isinstance(type_, tuple):
        for place, (item, item_type) in enumerate(zip(value, type_, strict=True)):
            yield from _run_time(f"{name}[{place}]", item, item_type, layouts)
    elif type_.startswith("tensordesc"):
        yield from triton_descriptors.parameters(name, value, next(layouts, None))
    elif _is_reinterpreted(value):
        yield name, value.base
    elif type_ != "constexpr":
        yield name, float(value) if type_.startswith(("fp", "bf")) else value
