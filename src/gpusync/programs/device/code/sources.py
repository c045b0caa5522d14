"""Compile a program's device code again without its host code: from edited text, or unoptimised."""

from __future__ import annotations

import contextlib
import functools
import re
from collections.abc import Callable
from pathlib import Path

from gpusync.frontends.ptx.module import PtxModule
from gpusync.ir.source import CompileError, extension
from gpusync.loading.compilers.nvcc import Build
from gpusync.loading.compilers.nvcc_edited import FileSource
from gpusync.loading.cuda_source import CudaSource
from gpusync.loading.edited.files import CannotRecompileError, Files
from gpusync.loading.edited.kernels import lasting_name
from gpusync.programs.device.code import linking
from gpusync.programs.process import compile_commands
from gpusync.programs.process.building import Built
from gpusync.programs.process.cuda_units import CudaUnits

_ELSEWHERE = "some of its code was compiled elsewhere"
_FILE = re.compile(r'\.file\s+\d+\s+"([^"]+)"')
_OF_THE_BUILD = re.compile(r"//.*|\.file\s.*|\.section(?s:.*)|[\w$]*(_Z|__nv_|\$L__info)[\w$]*|\s+")
"""Matches what differs between builds in different folders: paths, and names that hash them."""


class DeviceSources:
    def __init__(self, built: Built) -> None:
        self._sources = built.units.sources if isinstance(built.units, CudaUnits) else {}
        self._has_objects = bool(built.recipe and built.recipe.compiled)

    def ptx(self, module: PtxModule, is_relocatable: bool, files: Files) -> str:
        """The PTX of the source or sources that gave this module, with `files` in place of the originals."""
        if is_relocatable:
            return self._linked(lambda source: source.edited(files, ()))
        for source in self._likeliest_first(module):
            if _kernels(PtxModule(text := source.edited(files, ()))) == _kernels(module):
                return text
        raise CannotRecompileError(_ELSEWHERE)

    def may_lose_variables(self, module: PtxModule, is_relocatable: bool) -> bool:
        named = [] if is_relocatable else self._named_by(module)
        return any(source.may_lose_variables for source in named or self._sources.values())

    def unoptimised(self, module: PtxModule, is_relocatable: bool, files: Files) -> str:
        """Like `ptx`, but without optimisation. It is empty if the module has no such build."""
        if is_relocatable:
            return self._linked(lambda source: source.second(files) or source.edited_second(files, ()))
        sources = self._named_by(module) or self._sources.values()
        texts = (each.second(files) for each in sorted(sources, key=lambda each: not each.may_lose_variables))
        return next((text for text in texts if text and _kernels(PtxModule(text)) >= _kernels(module)), "")

    def _linked(self, compile_: Callable[[CudaSource], str]) -> str:
        if self._has_objects:
            raise CannotRecompileError(_ELSEWHERE)
        return linking.linked([compile_(source) for source in self._sources.values()])

    def _named_by(self, module: PtxModule) -> list[CudaSource]:
        """The sources that the PTX names. It does not name one whose device code is all in headers."""
        return [each for path, each in self._sources.items() if f'"{path.absolute()}"' in module.text]

    def _likeliest_first(self, module: PtxModule) -> list[CudaSource]:
        return list(dict.fromkeys([*self._named_by(module), *self._sources.values()]))


class FoundSource:
    """The source of some PTX in a prebuilt file. It is trusted only if it still compiles to that PTX."""

    def __init__(self, binary: Path, arch: str, text: str) -> None:
        self._binary, self._arch, self._text = binary, arch, text
        self._named = {Path(name).resolve(): Path(name) for name in _FILE.findall(text)}

    def ptx(self, files: Files) -> str:
        if self._named.keys().isdisjoint(Path(file.path).resolve() for file in files):
            return self._text
        if not self._source:
            raise CannotRecompileError(
                f"no source at hand compiles to the PTX in {self._binary.name}; rebuild it, with CMake's "
                "`-DCMAKE_EXPORT_COMPILE_COMMANDS=ON` if it needs flags"
            )
        return self._source.ptx(files)

    @functools.cached_property
    def _source(self) -> FileSource | None:
        commands = compile_commands.commands_near(self._binary)
        for real, path in self._named.items():
            if path.is_file() and (real in commands or extension(path) == ".cu"):
                source = FileSource(Build(self._arch, flags=commands.get(real, ())), path)
                with contextlib.suppress(CompileError):
                    if _OF_THE_BUILD.sub("", source.ptx(())) == _OF_THE_BUILD.sub("", self._text):
                        return source
        return None


def _kernels(module: PtxModule) -> set[str]:
    return set(map(lasting_name, module.kernels))
