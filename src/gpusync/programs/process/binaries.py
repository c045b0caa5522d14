"""Tell whether a program that was built elsewhere can be run, and for which GPU and toolkit it was built."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import stat
import subprocess
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from gpusync.ir.source import extension
from gpusync.loading.compilers.nvcc import capability
from gpusync.loading.fat_binaries import ADD_PTX, PtxImage, best_image
from gpusync.programs.process import toolkits
from gpusync.programs.process.building import Built
from gpusync.programs.process.elf import Elf
from gpusync.programs.process.glue import objects as glue
from gpusync.programs.process.mappings import obstacle
from gpusync.targets.nvptx.chips import CHIPS

_LISTED = re.compile(r"(?m)^\t(\S+) => (?:(/.*) \(0x\w+\)|not found)$")
_RELEASE = re.compile(r"libcudart\.so\.(\d+)")
ONLY_MACHINE_CODE = (
    "was built for HIP elsewhere, so it holds only machine code; give gpusync the sources as for hipcc, "
    "as in `gpusync run app.hip --offload-arch=gfx942`"
)
_DEFAULT_GPU, _OLDEST_CHOSEN = "sm_90", 80
"""An architecture older than sm_80 is mostly nvcc's default, which says nothing about the user's GPU."""


def find(command: str) -> Path:
    """The file that a shell would run."""
    if found := shutil.which(command):
        return Path(found)
    if not os.path.isfile(command):
        raise ValueError(f"there is no program {command}")
    if os.access(command, os.X_OK):
        raise ValueError(f"{command} is not on the PATH; write it as ./{command}")
    if extension(command) in (".py", ".ptx", ".cl", ".ll"):
        raise ValueError(f"{command} is not a program; try `gpusync check {shlex.quote(command)}`")
    raise ValueError(f"{command} is neither a source that nvcc or hipcc takes nor executable; try chmod +x")


def glue_for(program: Path, covered: Collection[str], scratch: Path) -> glue.Glue:
    """Write a glue library that exports all that a program imports. Raises ValueError if it cannot run."""
    with program.open("rb") as stream:
        magic = stream.read(4)
    if magic.startswith(b"#!"):
        return glue.write(scratch, covered)
    if magic != b"\x7fELF":
        raise ValueError(f"{program} is neither an ELF executable nor a script that starts with #!")
    executable = Elf(str(program))
    if not executable.is_dynamic:
        raise ValueError(
            f"{program} is a library, or is fully static; give a program linked without `-static`"
        )
    if program.stat().st_mode & (stat.S_ISUID | stat.S_ISGID):
        raise ValueError(f"{program} is setuid or setgid, so it takes no preloaded library; try chmod ug-s")
    if executable.has_hip_code:
        raise ValueError(f"{program.name} {ONLY_MACHINE_CODE}")
    if reason := obstacle(executable, executable):
        raise ValueError(reason)

    listing = subprocess.run(["ldd", program.resolve()], capture_output=True, check=False).stdout
    needed = dict(_LISTED.findall(os.fsdecode(listing)))
    replaced = set(filter(toolkits.LIBRARY_FILE.fullmatch, needed))
    files = [executable, *(Elf(path) for name, path in needed.items() if path and name not in replaced)]
    if any(name.startswith("libamdhip64") for name in needed) and not any(file.ptx for file in files):
        raise ValueError(f"{program.name} {ONLY_MACHINE_CODE}")
    compiled = [file for file in files if file.has_device_code]
    if compiled and not any(file.ptx for file in compiled):
        raise ValueError(f"{compiled[0].name} holds no PTX, only machine code; {ADD_PTX}")
    imports = {name for file in files for name in file.imports if toolkits.FUNCTION.fullmatch(name)}
    own = {name for file in files for name in file.functions} if imports else set()
    return glue.write(scratch, covered, imports - own, replaced)


def _gpu_for(images: Sequence[PtxImage]) -> str:
    """The oldest modelled GPU that runs the newest of these images, of those that any GPU runs."""
    kinds = {image.arch: image for image in images if capability(image.arch) >= _OLDEST_CHOSEN}.values()
    best = {chip.name: image for chip in CHIPS if (image := best_image(kinds, chip.name))}
    return max(best, key=lambda gpu: capability(best[gpu].arch), default=_DEFAULT_GPU)


def describe(executable: Path, files: Iterable[Elf], library: glue.Glue, gpu: str | None) -> Built:
    """Describe a prebuilt program from the files that its process has loaded."""
    images = [image for file in files for image in file.ptx]
    linked = (int(found[1]) for found in map(_RELEASE.fullmatch, library.replaced) if found)
    release = max((image.release for image in images), default=max(linked, default=None))
    return Built(
        executable,
        (gpu or _gpu_for(images)).rstrip("af"),
        library,
        toolkits.types_header(release),
        unseen=f"{executable.name} was compiled elsewhere",
        is_instrumented=False,
        can_be_woken=True,
    )
