"""Compile and link a CUDA program's sources with nvcc."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from gpusync.ir.source import CompileError
from gpusync.loading.nvcc import Build, listed_includes
from gpusync.loading.second_build import cuda_file
from gpusync.programs.process import instrumentation, toolkits
from gpusync.programs.process.glue import objects as glue
from gpusync.programs.process.recipes import Recipe

_NVIDIA_FUNCTION = re.compile(rf"(__cuda|{toolkits.LIBRARIES}|nvrtc)[A-Z]\w*", re.ASCII)
_ADDED = ("-no-compress", "-Xcompiler=-g1")
"""PTX that takes no time to unpack, and the lines of the host's code."""


class CudaUnits:
    compiler = "nvcc"

    def __init__(self, recipe: Recipe) -> None:
        self._recipe, self._plain = recipe, Build(recipe.arch, flags=(*recipe.flags, *_ADDED))
        all_are_cuda = any(flag == "cu" or flag.endswith("x=cu") for flag in recipe.flags)
        paths = (path for path in recipe.sources if all_are_cuda or path.suffix == ".cu")
        self.sources = {path: cuda_file(Build(recipe.arch, flags=recipe.flags), path) for path in paths}

    def compile(self, source: Path, unit: Path, output: Path, with_hooks: bool) -> tuple[list[Path], bool]:
        """Compile `unit`, which includes `source`, unless the cache has its object.

        Returns the files that go into it, and whether the compiler has agreed to instrument it.
        """
        folder, listing = unit.parent, unit.with_name("files")
        for added in (*(instrumentation.for_nvcc(self._plain.flags) if with_hooks else ()), ()):
            nvcc = replace(self._plain, flags=(*self._plain.flags, *added))
            try:
                nvcc.run(["-M", str(unit), "-o", str(listing)], folder, source)
                break
            except CompileError:
                if not added:
                    raise
        files = listed_includes(listing)

        def compile_() -> bytes:
            nvcc.run(["-c", str(unit), "-o", str(output)], folder, source)
            return output.read_bytes()

        with ThreadPoolExecutor(1) as beside:
            if device := self.sources.get(source):
                device.note_includes(files)
                beside.submit(device.second)  # A failure is raised again if a check asks for this build.
            output.write_bytes(nvcc.cached((source.absolute(), unit.name), files, compile_))
        return files, bool(added)

    def header(self, included: Sequence[Path]) -> Path:
        if header := next((file for file in included if file.name in ("driver_types.h", "cuda.h")), None):
            return header.with_name("driver_types.h")
        raise CompileError(f"{self._recipe.sources[0]} is no CUDA program: no source includes CUDA's headers")

    def glue(self, scratch: Path, covered: Collection[str], undefined: Collection[str]) -> glue.Glue:
        return glue.write(scratch, covered, frozenset(filter(_NVIDIA_FUNCTION.fullmatch, undefined)))

    def link(self, inputs: Sequence[str], undefined: Collection[str], executable: Path) -> None:
        options = ["-cudart=none", "-cudadevrt=none", "--no-device-link", "-Xcompiler=-no-pie"]
        options += ["-lpthread", "-ldl", f"-Xlinker={','.join(glue.LINKER_OPTIONS)}"]
        linker = Build(self._recipe.arch, flags=self._recipe.linker_flags)
        linker.run([*inputs, *options, "-o", str(executable)], executable.parent, "the program")
