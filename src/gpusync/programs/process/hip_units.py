"""Compile and link a HIP program's sources with clang.

The device code stays in the server, as bitcode. Where hipcc would embed a code object, an object file embeds
its source's number.
"""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from gpusync.ir.source import CompileError, extension
from gpusync.loading.clang_source import ClangSource
from gpusync.loading.compilers.builds import including
from gpusync.loading.compilers.clang import HipBuild
from gpusync.loading.compilers.inputs import Inputs
from gpusync.programs.process import instrumentation, toolkits
from gpusync.programs.process.glue import objects as glue
from gpusync.programs.process.recipes import Recipe

MARK_BYTES = 32
_MARK = b"gpusync unit "
_LINES = ("-gline-tables-only", "-gdwarf-4")
"""Older binutils misread the later DWARF that clang writes."""
_HANDLE = "__hip_gpubin_handle"
"""Starts the name of the variable that hipcc's linker step defines for each unit of relocatable code."""


class HipUnits:
    compiler = "clang"

    def __init__(self, recipe: Recipe) -> None:
        self._recipe = recipe
        choices = [flag for flag in recipe.flags if flag in ("-fgpu-rdc", "-fno-gpu-rdc")]
        self.is_relocatable = choices[-1:] == ["-fgpu-rdc"]
        paths = (path for path in recipe.sources if recipe.are_all_hip or extension(path) != ".c")
        self.sources = {path: ClangSource(self._build(path), including(path), path) for path in paths}
        self.bitcode: dict[Path, bytes] = {}

    def _build(self, source: Path) -> HipBuild:
        """Host and device code give a file's private symbols the same names only if they share a `-cuid`."""
        unit_id = hashlib.sha256(os.fsencode(source.absolute())).hexdigest()[:16]
        return HipBuild(self._recipe.arch, flags=("-O3", *self._recipe.flags, f"-cuid={unit_id}"))

    def identity(self) -> object:
        """What decides the executable, besides the flags and the files that are linked."""
        return HipBuild(self._recipe.arch).identity(), glue.linker_options(), Path(__file__).read_bytes()

    def compile(self, source: Path, unit: Path, output: Path, with_hooks: bool) -> tuple[Inputs, bool]:
        """As `CudaUnits.compile`."""
        hooks = instrumentation.for_clang(self._recipe.flags) if with_hooks else ()
        options = [*_LINES, *hooks, "--offload-host-only"]
        if source in self.sources:
            build, language, mark = self._build(source), "hip", unit.with_name("mark")
            mark.write_bytes(b"%s%d" % (_MARK, self._recipe.sources.index(source)) + bytes(MARK_BYTES))
            embedded = ["-Xclang", "-fcuda-include-gpubinary", "-Xclang", str(mark)]
        else:
            flags = [flag for flag in self._recipe.flags if not flag.startswith(("-std=c++", "-std=gnu++"))]
            build, language, embedded = HipBuild(self._recipe.arch, flags=("-O3", *flags)), "c", []
        name = source.absolute(), unit.name, options
        with ThreadPoolExecutor(1) as beside:
            device = beside.submit(self.sources[source].first) if embedded else None
            code, inputs = build.cached(
                name, lambda: build.compiled(unit, source, [*options, *embedded], language)
            )
        output.write_bytes(code)
        if device:
            self.bitcode[source] = device.result()
        return inputs, bool(hooks)

    def marked(self, mark: bytes) -> Path | None:
        """The source whose object file embeds these bytes."""
        found = re.match(rb"%s(\d+)\0" % _MARK, mark)
        return self._recipe.sources[int(found[1])] if found else None

    def header(self, inputs: Sequence[Inputs]) -> Path:
        if header := next(filter(None, (each.named("hip_runtime_api.h") for each in inputs)), None):
            return header
        raise CompileError(f"{self._recipe.sources[0]} is no HIP program: no source includes HIP's headers")

    def glue(self, scratch: Path, covered: Collection[str], undefined: Collection[str]) -> glue.Glue:
        return glue.write_for_hip(scratch, covered, set(filter(toolkits.AMD_FUNCTION.fullmatch, undefined)))

    def link(self, inputs: Sequence[str], undefined: Collection[str], executable: Path) -> None:
        handles = executable.with_name("handles.s")
        handles.write_text("".join(f".comm {name},8,8\n" for name in undefined if name.startswith(_HANDLE)))
        flags = [flag for flag in self._recipe.linker_flags if "gpu-rdc" not in flag]
        options = ["--driver-mode=g++", "-no-pie", "-Wa,--noexecstack", "-lpthread", "-ldl"]
        options.append(f"-Wl,{','.join(glue.linker_options())}")
        # A library comes after the objects that need it.
        arguments = [str(handles), *inputs, *flags, *options, "-o", str(executable)]
        HipBuild(self._recipe.arch).run(arguments, executable.parent, "the program", "none")
