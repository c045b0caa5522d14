"""Compile a program's sources with nvcc, and link them with the glue in place of NVIDIA's libraries."""

from __future__ import annotations

import os
import re
import subprocess
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, field, replace
from pathlib import Path

from gpusync.checker.inspection import Progress
from gpusync.ir.source import CompileError
from gpusync.loading.builds import including
from gpusync.loading.nvcc import (
    PASSED_ON,
    Build,
    architecture,
    listed_includes,
    without_architectures,
)
from gpusync.loading.second_build import CudaSource, cuda_file
from gpusync.programs.process import instrumentation, toolkits
from gpusync.programs.process.glue import objects as glue
from gpusync.programs.process.glue.objects import Glue
from gpusync.runtime.cpu.device import cores

SOURCES = (".cu", ".cpp", ".cc", ".cxx", ".c")
COMPILED = (".o", ".a", ".so")
_LIBRARIES = f"{toolkits.LIBRARIES}|nvrtc"
_NVIDIA_FUNCTION = re.compile(rf"(__cuda|{_LIBRARIES})[A-Z]\w*", re.ASCII)
_NVIDIA_LIBRARY = re.compile(rf"-l({_LIBRARIES}|cudart|cudadevrt)(_static)?")
_OURS_TO_CHOOSE = re.compile(r"--?(o|output-file|cudart|cudadevrt|compress-mode)(=|$)")
_PHASES = re.compile(r"--?(c|compile|dc|device-c|ptx|cubin|fatbin|lib|shared|E|M|dlink|run|dlto)")
_ADDED = ("-no-compress", "-Xcompiler=-g1")
"""PTX that takes no time to unpack, and the lines of the host's code."""
_STATIC = re.compile(r"(?<![^\s,=])--?static(-pie)?(?![^\s,])")
HOST_FUNCTION_CALL = re.compile("HostFunc|AddCallback|HostNode|GraphAddNode")
"""The runtime calls through which a program may ask for a host function."""


@dataclass(frozen=True)
class Recipe:
    """A command line for nvcc, taken apart."""

    sources: tuple[Path, ...]
    compiled: tuple[str, ...]
    flags: tuple[str, ...]
    arch: str
    """As in sm_90 or sm_90a."""

    @classmethod
    def parse(cls, words: Sequence[str], arch: str | None = None) -> Recipe:
        """Without `arch`, the newest architecture that the words name, or else sm_90."""
        sources, compiled, flags = [], [], []
        words, named = without_architectures(words)
        remaining = iter(words)
        for word in remaining:
            if _OURS_TO_CHOOSE.match(word):
                if "=" not in word:
                    next(remaining, "")
            elif _PHASES.fullmatch(word):
                raise ValueError(f"{word} cannot be used: gpusync links a whole program, and keeps its PTX")
            elif PASSED_ON.fullmatch(word):
                flags += [word, next(remaining, "")]
            elif not word.startswith("-") and word.endswith((*SOURCES, *COMPILED)):
                if not os.path.isfile(word):
                    raise ValueError(f"there is no file {word}")
                if word.endswith(SOURCES):
                    sources.append(Path(word))
                else:
                    compiled.append(word)
            elif not _NVIDIA_LIBRARY.fullmatch(word):
                flags.append(word)
        if not sources:
            raise ValueError("give the program's sources, as in: gpusync run app.cu -- its arguments")
        return cls(tuple(sources), tuple(compiled), tuple(flags), architecture(named, arch))


@dataclass(frozen=True)
class Built:
    executable: Path
    target: str
    glue: Glue
    types_header: Path
    """The driver_types.h that it was compiled with."""
    unseen: str = ""
    """Why some of the host's accesses or synchronization may go unseen. Empty if none can."""
    is_instrumented: bool = True
    """False also for a program that has no use for the hooks."""
    can_be_woken: bool = False
    """Whether a timer or another process may end a thread's untimed wait."""
    recipe: Recipe | None = None
    """None for a program that was built elsewhere."""
    device_sources: Mapping[Path, CudaSource] = field(default_factory=dict)


def build(recipe: Recipe, covered: Collection[str], scratch: Path, progress: Progress | None = None) -> Built:
    nvcc = Build(recipe.arch, flags=(*recipe.flags, *_ADDED))
    folders = [scratch / str(number) for number in range(len(recipe.sources))]
    objects = [*(str(folder / "unit.o") for folder in folders), *recipe.compiled]

    all_are_cuda = any(flag == "cu" or flag.endswith("x=cu") for flag in recipe.flags)
    paths = (path for path in recipe.sources if all_are_cuda or path.suffix == ".cu")
    sources = {path: cuda_file(Build(nvcc.arch, flags=recipe.flags), path) for path in paths}

    def compile_all(with_hooks: bool) -> list[tuple[list[Path], bool]]:
        with ThreadPoolExecutor(cores()) as pool:
            units = zip(recipe.sources, map(sources.get, recipe.sources), folders, strict=True)
            jobs = [pool.submit(_compile, nvcc, *each, with_hooks) for each in units]
            while unfinished := wait(jobs, 0.1).not_done:
                if progress:
                    progress("compiling with nvcc", 1 - len(unfinished) / len(jobs))
        return [job.result() for job in jobs]

    # The sources' words nearly always tell what the imports will, and so save compiling twice.
    needs_hooks = any(instrumentation.is_needed(each.read_text("latin-1")) for each in recipe.sources)
    units, undefined = compile_all(needs_hooks), _undefined(objects)
    if not needs_hooks and (needs_hooks := instrumentation.is_needed(" ".join(undefined))):
        units, undefined = compile_all(True), _undefined(objects)
    included, are_instrumented = zip(*units, strict=True)
    header = next(
        (file for files in included for file in files if file.name in ("driver_types.h", "cuda.h")), None
    )
    if not header:
        raise CompileError(f"{recipe.sources[0]} is no CUDA program: no source includes CUDA's headers")

    imports = frozenset(filter(_NVIDIA_FUNCTION.fullmatch, undefined))
    stand_in = glue.write(scratch, covered, imports)
    executable = _link(nvcc.arch, recipe.flags, objects, any(are_instrumented), scratch)
    was_refused = needs_hooks and not all(are_instrumented)
    unseen = instrumentation.unseen(recipe.flags, recipe.compiled, undefined, was_refused)
    return Built(
        executable,
        recipe.arch.rstrip("af"),
        stand_in,
        header.with_name("driver_types.h"),
        unseen,
        all(are_instrumented),
        bool(unseen) or instrumentation.can_be_woken(undefined),
        recipe,
        sources,
    )


def _link(arch: str, flags: Sequence[str], objects: Sequence[str], has_hooks: bool, scratch: Path) -> Path:
    parts = (scratch / "glue.o", scratch / glue.LIBRARY)
    parts[0].write_bytes(glue.linked_part(has_hooks))
    # At a fixed address, which suits object files however they were compiled.
    options = [
        "-cudart=none",
        "-cudadevrt=none",
        "--no-device-link",
        "-Xcompiler=-no-pie",
        "-lpthread",
        "-ldl",
    ]
    options.append(f"-Xlinker={','.join(glue.LINKER_OPTIONS)}")
    # Only a dynamic program takes the glue.
    linker = Build(arch, flags=[_STATIC.sub("-no-pie", flag) for flag in _without_language(flags)])
    executable = scratch / "program"
    linker.run([*objects, *map(str, parts), *options, "-o", str(executable)], scratch, "the program")
    return executable


def _compile(
    plain: Build, source: Path, device: CudaSource | None, folder: Path, with_hooks: bool
) -> tuple[list[Path], bool]:
    """Write unit.o, from the cache if no file that goes into it has changed.

    Returns those files, and whether the compiler has agreed to instrument it.
    """
    folder.mkdir(exist_ok=True)
    unit, listing, output = folder / f"unit{folder.name}{source.suffix}", folder / "files", folder / "unit.o"
    unit.write_bytes(os.fsencode(including(source) + "\n"))
    for added in (*(instrumentation.spellings(plain.flags) if with_hooks else ()), ()):
        nvcc = replace(plain, flags=(*plain.flags, *added))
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
        if device:
            device.note_includes(files)
            beside.submit(device.second)  # A failure is raised again if a check asks for this build.
        output.write_bytes(nvcc.cached((source.absolute(), unit.name), files, compile_))
    return files, bool(added)


def _undefined(objects: Sequence[str]) -> set[str]:
    listing = subprocess.run(["nm", "-P", "--", *objects], capture_output=True, check=False).stdout
    symbols = re.findall(r"(?m)^(\w+) (\w)", listing.decode(errors="replace"))
    return {name for name, _ in symbols} - {name for name, kind in symbols if kind != "U"}


def _without_language(flags: Sequence[str]) -> list[str]:
    """`-x cu` would have the linker's inputs compiled."""
    pairs = zip(("", *flags), flags, strict=False)
    return [flag for before, flag in pairs if not re.match("--?x(=|$)", flag) and before not in ("-x", "--x")]
