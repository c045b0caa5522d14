"""Compile HIP C++ with clang, which needs neither a GPU nor ROCm."""

from __future__ import annotations

import functools
import itertools
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, NamedTuple

from gpusync.cache import cached, stamp
from gpusync.ir.source import CompileError
from gpusync.loading.compilers.builds import Options, diagnostics, package_folders, take_out
from gpusync.loading.compilers.clang_edited import overlay_options
from gpusync.loading.compilers.inputs import Inputs
from gpusync.loading.edited.files import Files
from gpusync.targets.amdgpu.chips import CHIPS
from gpusync.targets.amdgpu.rocm import rocm_root

OLDEST = 17
"""The oldest release of clang that works, which is the one in ROCm 6.0."""
UNOPTIMISED = ("-O1", "-Xclang", "-disable-llvm-passes", "-Xclang", "-disable-lifetime-markers")
"""No pass runs, so every access stays. Unlike -O0, this leaves functions free to be inlined."""
OWN_HEADERS = Path(__file__).with_name("include")
"""Our small versions of the headers that only a full installation of ROCm has."""
_OPTIMISED = ("-O3", "-include", str(OWN_HEADERS / "gpusync_positions.h"))

PASSED_ON = re.compile(r"-X\w+|-mllvm|-include|-imacros|-isystem|-idirafter|-iquote|-[DUILlx]")
"""The options whose next word is their value."""
_ARCHITECTURE = re.compile(r"--(offload-arch|amdgpu-target|cuda-gpu-arch)(=|$)")
_SIGNS_OF_CUDA = re.compile(
    r"'(cuda|cub/|cooperative_groups)[\w/.]*' file not found"
    r"|(undeclared identifier|unknown type name) '(cuda[A-Z]\w*|(thread|block|grid)(Idx|Dim)|__syncthreads)'"
)
_CONVERT = (
    "for an AMD target the file is compiled as HIP; include <hip/hip_runtime.h>, or convert it with hipify"
)
_LANES = {chip.name: chip.lanes for chip in CHIPS}


class _Clang(NamedTuple):
    path: str
    resources: Path
    """The folder of its own headers, whose name starts with its major release."""


def find_clang() -> str:
    """The clang of HIP_CLANG_PATH or ROCm, or else the newest on the PATH whose bitcode llvmlite reads."""
    return _clang().path


def _clang() -> _Clang:
    from llvmlite import binding

    newest = binding.llvm_version_info[0]  # LLVM cannot read the bitcode of a later release.
    folders = filter(None, (os.environ.get("HIP_CLANG_PATH"), str(rocm_root() / "llvm/bin")))
    names = (f"clang-{newest}", "clang", *(f"clang-{each}" for each in range(newest - 1, OLDEST - 1, -1)))
    paths = itertools.chain((shutil.which("clang", path=each) for each in folders), map(shutil.which, names))
    others = []
    for path in filter(None, paths):
        resources = _resources(path)
        release = re.match(r"\d+", resources.name)
        if release and OLDEST <= int(release[0]) <= newest:
            return _Clang(path, resources)
        others.append(f"{path} is release {release[0]}" if release else f"{path} does not run")
    raise CompileError(
        f"HIP and OpenCL C need clang {OLDEST} to {newest}, "
        + (f"and {others[0]}" if others else "which was not found"),
        fix=f"apt install clang-{newest}, or conda install -c conda-forge clangxx={newest}",
    )


@functools.cache
def _resources(clang: str) -> Path:
    def ask() -> bytes:
        return subprocess.run([clang, "-print-resource-dir"], capture_output=True, check=False).stdout

    # `clang` may be a script that chooses among compilers, so the cached folder is trusted only if it lies in
    # the same installation as the program.
    real = os.path.realpath(clang)
    known = Path(
        os.fsdecode(cached(f"resources of {clang}", repr(stamp(os.stat(real))).encode(), ask).strip())
    )
    return known if known.is_relative_to(Path(real).parents[1]) else Path(os.fsdecode(ask().strip()))


def find_headers() -> Path:
    """The folder with hip/hip_runtime.h: an installed ROCm's, or else the one in Triton's wheel.

    Debian 12's headers are those of HIP 5.2, which lacks the `*_sync` functions.
    """
    wheels = (folder / "backends/amd/include" for folder in package_folders("triton"))
    for folder in (rocm_root() / "include", *wheels):
        if (folder / "hip/hip_runtime.h").is_file():
            return folder
    fix = "pip install 'gpusync[hip]', or set ROCM_PATH to a ROCm installation"
    raise CompileError("HIP C++ needs HIP's headers, which were not found", fix=fix)


@dataclass(frozen=True)
class HipBuild(Options):
    """What clang needs besides the source. The flags are hipcc's; `arch` overrides any chip they name."""

    arch: str = "gfx942"

    TYPE_HEADERS: ClassVar[Mapping[str, str]] = {
        "half": "hip/hip_fp16.h",
        "bfloat16": "hip/hip_bf16.h",
        r"int\d+_t": "stdint.h",
    }

    def identity(self) -> object:
        clang = Path(find_clang()).resolve()
        return clang, clang.stat().st_mtime_ns, os.getcwd(), self._options("c++")

    def search_report(self, scratch: Path) -> str:
        return self._run(["-v", "-fsyntax-only", os.devnull], "c++").stderr

    def run(self, arguments: Sequence[str], scratch: Path, what: object, language: str = "hip") -> None:
        """Run clang with these options and `arguments`. `language` is that of the files, or "none" to link.

        A failure raises CompileError with clang's own words.
        """
        done = self._run(arguments, language)
        if done.returncode:
            words = diagnostics(done.stderr + done.stdout, scratch)
            fix = _CONVERT if language == "hip" and _SIGNS_OF_CUDA.search(words) else None
            raise CompileError(f"clang could not compile {what}:\n{words}", fix=fix)

    def _run(self, arguments: Sequence[str], language: str) -> subprocess.CompletedProcess[str]:
        command = [find_clang(), *self._options(language), *arguments]
        return subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)

    def _options(self, language: str) -> list[str]:
        flags = without_architectures(self.flags)[0]
        # Warnings would only bury the errors, and under -Werror they would refuse what hipcc accepts.
        options = [*self.preprocessor_options, *flags, "-w", "-Qunused-arguments", "-D__HIP_PLATFORM_AMD__"]
        options += [f"-isystem{find_headers()}", f"-isystem{OWN_HEADERS}"]
        return [*(self._hip_options() if language == "hip" else ()), *options, "-x", language]

    def require_lanes(self, language: str) -> int:
        """The size of the target's waves, which no flag may change."""
        if not (lanes := _LANES.get(self.arch)):
            raise ValueError(f"{language} needs one of the AMD targets {', '.join(_LANES)}, not {self.arch}")
        if (flag := "-mwavefrontsize64" if lanes == 32 else "-mno-wavefrontsize64") in self.flags:
            raise ValueError(f"{flag} cannot be used: gpusync's {self.arch} has waves of {lanes} lanes")
        return lanes

    def _hip_options(self) -> list[str]:
        lanes, resources = self.require_lanes("HIP C++"), _clang().resources
        return [
            f"--offload-arch={self.arch}",
            # The front end gives the device library's functions their meaning by name.
            "-nogpulib",
            # These are what clang adds by itself where it finds ROCm.
            "-nogpuinc",
            f"-isystem{resources / 'include/cuda_wrappers'}",
            f"-idirafter{resources}",
            *("-include", "__clang_hip_runtime_wrapper.h"),
            # Headers before ROCm 7 need these, which later compilers do not define.
            f"-D__AMDGCN_WAVEFRONT_SIZE={lanes}",
            f"-D__AMDGCN_WAVEFRONT_SIZE__={lanes}",
        ]

    def bitcode(
        self,
        source: str,
        what: object,
        instances: Sequence[str] = (),
        optimised: bool = False,
        edited: Files = (),
    ) -> tuple[bytes, Inputs]:
        """The device code, with its line tables and value names, and the files that the source includes.

        A numbered `INSTANCE` variable points at each template that `instances` names. A build from `edited`
        files is not cached, and its list of files is empty.
        """
        options = [*(_OPTIMISED if optimised else UNOPTIMISED), "-gline-tables-only", "-emit-llvm"]
        options += ["--offload-device-only", "--no-gpu-bundle-output", "-fno-discard-value-names"]

        def compile_() -> tuple[bytes, list[str]]:
            with tempfile.TemporaryDirectory() as folder:
                unit = Path(folder, "kernels.hip")
                unit.write_bytes(self.with_instances(source, instances))
                overlay = overlay_options(edited, unit.parent) if edited else ()
                return self.compiled(unit, what, [*options, *overlay])

        if edited:
            return compile_()[0], Inputs()
        return self.cached((source, tuple(instances), options), compile_)

    def compiled(
        self, unit: Path, what: object, options: Sequence[str], language: str = "hip"
    ) -> tuple[bytes, list[str]]:
        """What the file `unit` compiles to with these options, and the files that it includes."""
        listing, output = unit.with_name("files"), unit.with_name("output")
        # The driver's -MD does nothing for device code.
        listing_options = ("-dependency-file", str(listing), "-MT", "unit", "-sys-header-deps")
        words = (word for option in listing_options for word in ("-Xclang", option))
        self.run([*options, *words, "-c", str(unit), "-o", str(output)], unit.parent, what, language)
        names = re.findall(r"(?:\\[ #]|\\(?!\n)|[^\s\\])+", os.fsdecode(listing.read_bytes()))[1:]
        files = (Path(re.sub(r"\\([ #])|\$(\$)", r"\1\2", name)).absolute() for name in names)
        return output.read_bytes(), [str(file) for file in files if file != unit]


def is_amd(arch: str | None) -> bool:
    return bool(arch and arch.startswith("gfx"))


def without_architectures(words: Iterable[str]) -> tuple[list[str], list[str]]:
    """Split options into those that choose no architecture, and the chips that the rest name (gfx90a)."""
    kept, values = take_out(_ARCHITECTURE, words, PASSED_ON)
    # A chip may be followed by features, as in gfx90a:xnack+.
    return kept, [each.partition(":")[0] for value in values for each in value.split(",")]
