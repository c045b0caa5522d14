"""Compile a program's sources, and link them with the glue in place of the vendor's libraries."""

from __future__ import annotations

import contextlib
import os
import re
import subprocess
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from gpusync.cache import cached, digest
from gpusync.checker.settings import Progress
from gpusync.ir.source import extension
from gpusync.loading.compilers.builds import including
from gpusync.loading.compilers.inputs import Inputs
from gpusync.programs.process import instrumentation
from gpusync.programs.process.cuda_units import CudaUnits
from gpusync.programs.process.glue import LIBRARY
from gpusync.programs.process.glue import objects as glue
from gpusync.programs.process.glue.objects import Glue
from gpusync.programs.process.recipes import Recipe
from gpusync.runtime.cores import usable_cores

if TYPE_CHECKING:
    from gpusync.programs.process.hip_units import HipUnits

_SLOW_SECONDS = 0.5
HOST_FUNCTION_CALL = re.compile("HostFunc|AddCallback|HostNode|GraphAddNode")
"""The runtime calls through which a program may ask for a host function."""


@dataclass(frozen=True)
class Built:
    executable: Path
    target: str
    glue: Glue
    types_header: Path
    """The driver_types.h that it was compiled with, or for HIP the hip_runtime_api.h."""
    unseen: str = ""
    """Why some of the host's accesses or synchronization may go unseen. Empty if none can."""
    is_instrumented: bool = True
    """Whether the host code calls the glue's hooks. A program that has no need of them does not."""
    can_be_woken: bool = False
    """Whether a timer or another process may end a thread's untimed wait."""
    recipe: Recipe | None = None
    """None for a program that was built elsewhere."""
    units: CudaUnits | HipUnits | None = None
    """The compiled sources, which hold the device code."""


def build(
    recipe: Recipe,
    covered: Collection[str],
    scratch: Path,
    progress: Progress | None = None,
    meanwhile: Callable[[], object] | None = None,
) -> Built:
    """Build a program. `meanwhile` is called if that takes long and leaves a core idle."""
    units = _units_of(recipe)
    outputs = [scratch / str(number) / "unit.o" for number in range(len(recipe.sources))]
    objects = [*map(str, outputs), *recipe.compiled]

    def compile_one(source: Path, output: Path, with_hooks: bool) -> tuple[Inputs, bool]:
        output.parent.mkdir(exist_ok=True)
        unit = output.with_name(f"unit{output.parent.name}{extension(source)}")
        unit.write_bytes(os.fsencode(including(source) + "\n"))
        return units.compile(source, unit, output, with_hooks)

    def compile_all(with_hooks: bool) -> list[tuple[Inputs, bool]]:
        with ThreadPoolExecutor(usable_cores()) as pool, contextlib.ExitStack() as leaving:
            leaving.callback(pool.shutdown, cancel_futures=True)  # After Ctrl-C, no further source is begun.
            pairs = zip(recipe.sources, outputs, strict=True)
            jobs = [pool.submit(compile_one, *each, with_hooks) for each in pairs]
            if meanwhile and 2 * len(jobs) < usable_cores() and wait(jobs, _SLOW_SECONDS).not_done:
                meanwhile()
            while unfinished := wait(jobs, 0.1).not_done:
                if progress:
                    progress(f"compiling with {units.compiler}", 1 - len(unfinished) / len(jobs))
        return [job.result() for job in jobs]

    # The source text nearly always predicts whether the imports will need hooks, which saves compiling twice.
    needs_hooks = any(instrumentation.is_needed(each.read_text("latin-1")) for each in recipe.sources)
    compiled, undefined = compile_all(needs_hooks), _undefined(objects, not recipe.compiled)
    if not needs_hooks and (needs_hooks := instrumentation.is_needed(" ".join(undefined))):
        compiled, undefined = compile_all(True), _undefined(objects, not recipe.compiled)
    inputs, are_instrumented = zip(*compiled, strict=True)
    header = units.header(inputs)

    library = units.glue(scratch, covered, undefined)
    (linked_part := scratch / "glue.o").write_bytes(glue.linked_part(any(are_instrumented)))
    # The program gets a fixed address, which suits object files however they were compiled.
    executable = scratch / "program"
    _link(units, recipe, [*objects, str(linked_part), str(scratch / LIBRARY)], undefined, executable)
    was_refused = needs_hooks and not all(are_instrumented)
    unseen = instrumentation.unseen(recipe.flags, recipe.compiled, undefined, was_refused)
    return Built(
        executable,
        recipe.arch if recipe.is_hip else recipe.arch.rstrip("af"),
        library,
        header,
        unseen,
        all(are_instrumented),
        bool(unseen) or instrumentation.can_be_woken(undefined),
        recipe,
        units,
    )


def _units_of(recipe: Recipe) -> CudaUnits | HipUnits:
    if not recipe.is_hip:
        return CudaUnits(recipe)
    from gpusync.programs.process.hip_units import HipUnits

    return HipUnits(recipe)


def _link(
    units: CudaUnits | HipUnits, recipe: Recipe, files: Sequence[str], undefined: set[str], executable: Path
) -> None:
    """Link the program. The result is cached only if `files` are all of the user's inputs to the linker."""

    def link() -> bytes:
        units.link(files, undefined, executable)
        return executable.read_bytes()

    if recipe.compiled or instrumentation.names_linker_inputs(recipe.flags):
        link()
        return
    key = digest(ascii(units.identity()).encode(), *(Path(file).read_bytes() for file in files))
    sources = [source.absolute() for source in recipe.sources]
    code = cached(ascii(("program", sources, recipe.flags, recipe.arch)), key, link)
    if not executable.exists():
        executable.write_bytes(code)
        executable.chmod(0o700)


def _undefined(objects: Sequence[str], are_ours: bool) -> set[str]:
    def list_symbols() -> bytes:
        listing = subprocess.run(["nm", "-P", "--", *objects], capture_output=True, check=False).stdout
        symbols = re.findall(rb"(?m)^(\w+) (\w)", listing)
        return b" ".join({name for name, _ in symbols} - {name for name, kind in symbols if kind != b"U"})

    if not are_ours:
        return set(list_symbols().decode().split())
    contents = digest(*(Path(file).read_bytes() for file in objects))
    return set(cached(f"undefined in {contents.hex()}", b"", list_symbols).decode().split())
