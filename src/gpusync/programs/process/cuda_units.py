"""Compile and link a CUDA program's sources with nvcc."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from gpusync.ir.source import CompileError, extension
from gpusync.loading.compilers.inputs import Inputs
from gpusync.loading.compilers.nvcc import Build, listed_includes
from gpusync.loading.cuda_source import cuda_file
from gpusync.programs.process import instrumentation, toolkits
from gpusync.programs.process.glue import objects as glue
from gpusync.programs.process.recipes import Recipe

_NVIDIA_FUNCTION = re.compile(rf"(__cuda|{toolkits.LIBRARIES}|nvrtc)[A-Z]\w*", re.ASCII)
_ADDED = ("-no-compress", "-Xcompiler=-g1")
"""These flags give PTX that needs no unpacking, and line numbers for the host code."""


class CudaUnits:
    compiler = "nvcc"

    def __init__(self, recipe: Recipe) -> None:
        self._recipe, self._plain = recipe, Build(recipe.arch, flags=(*recipe.flags, *_ADDED))
        all_are_cuda = any(flag == "cu" or flag.endswith("x=cu") for flag in recipe.flags)
        paths = (path for path in recipe.sources if all_are_cuda or extension(path) == ".cu")
        self.sources = {path: cuda_file(Build(recipe.arch, flags=recipe.flags), path) for path in paths}

    def identity(self) -> object:
        """What decides the executable, besides the flags and the files that are linked."""
        return self._plain.identity(), glue.linker_options(), Path(__file__).read_bytes()

    def compile(self, source: Path, unit: Path, output: Path, with_hooks: bool) -> tuple[Inputs, bool]:
        """Compile `unit`, which includes `source`, unless the cache has its object.

        Returns the files that go into it, and whether the compiler has agreed to instrument it.
        """
        device, listing = self.sources.get(source), unit.with_name("files")
        choices = instrumentation.for_nvcc(self._plain.flags) if with_hooks else []

        def compile_() -> tuple[tuple[bytes, bool], list[str]]:
            hooks = next((each for each in choices if self._accepts(each, unit)), ())
            with ThreadPoolExecutor(1) as beside:
                if device:
                    beside.submit(device.second)  # A failure is raised again if a check asks for this build.
                arguments = [*hooks, "-c", str(unit), "-o", str(output), "-MD", "-MF", str(listing)]
                self._plain.run(arguments, unit.parent, source)
            return (output.read_bytes(), bool(hooks)), listed_includes(listing)

        (code, is_instrumented), inputs = self._plain.cached(
            (source.absolute(), unit.name, choices), compile_
        )
        output.write_bytes(code)
        if device:
            device.note_inputs(inputs)
        return inputs, is_instrumented

    def _accepts(self, options: Sequence[str], unit: Path) -> bool:
        (empty := unit.with_stem("empty")).touch()
        try:
            self._plain.run([*options, "-M", str(empty)], unit.parent, empty)
        except CompileError:
            return False
        return True

    def header(self, inputs: Sequence[Inputs]) -> Path:
        if header := next(filter(None, (each.named("driver_types.h", "cuda.h") for each in inputs)), None):
            return header.with_name("driver_types.h")
        raise CompileError(f"{self._recipe.sources[0]} is no CUDA program: no source includes CUDA's headers")

    def glue(self, scratch: Path, covered: Collection[str], undefined: Collection[str]) -> glue.Glue:
        return glue.write(scratch, covered, frozenset(filter(_NVIDIA_FUNCTION.fullmatch, undefined)))

    def link(self, inputs: Sequence[str], undefined: Collection[str], executable: Path) -> None:
        options = ["-cudart=none", "-cudadevrt=none", "--no-device-link", "-Xcompiler=-no-pie"]
        options += ["-lpthread", "-ldl", f"-Xlinker={','.join(glue.linker_options())}"]
        linker = Build(self._recipe.arch, flags=self._recipe.linker_flags)
        linker.run([*inputs, *options, "-o", str(executable)], executable.parent, "the program")
