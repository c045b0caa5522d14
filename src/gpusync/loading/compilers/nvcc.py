"""Run NVIDIA's compiler, which needs no GPU."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from gpusync.ir.source import CompileError
from gpusync.loading.compilers.builds import Options, diagnostics, package_folders, take_out, tool_identity
from gpusync.loading.compilers.inputs import Inputs

PASSED_ON = re.compile(r"-X\w+|--\w+-options|--?(pre-)?include")
"""The options whose next word is their value, and so is never an option of nvcc's."""
_ARCHITECTURE = re.compile(r"--?(arch|gencode|code|gpu-architecture|generate-code|gpu-code)(=|$)")
_SETTING = re.compile(r"NVCC_\w*|CUDA_(HOME|PATH)|(SYSTEM_)?INCLUDES|LIBRARIES|(CUDAFE|OPENCC|PTXAS)_FLAGS")
"""The environment variables that nvcc adds to its steps' options, or by which a wrapper finds it."""


class UnknownArchitectureError(CompileError):
    """The toolkit does not know the GPU."""


def find_nvcc() -> str:
    """The one on the PATH, or else the one that the `nvcc` extra installs."""
    if on_path := shutil.which("nvcc"):
        return on_path
    for folder in package_folders("nvidia"):
        for installed in sorted(folder.glob("cu*/bin/nvcc"), reverse=True):
            return str(installed)
    fix = "put the CUDA toolkit on the PATH, or pip install 'gpusync[nvcc]'"
    raise CompileError("CUDA C++ needs nvcc, which was not found", fix=fix)


@dataclass(frozen=True)
class Build(Options):
    """What nvcc needs besides the source."""

    arch: str = "sm_90"
    """If the flags name architectures and none of them is this GPU's, the flags win."""

    TYPE_HEADERS: ClassVar[Mapping[str, str]] = {
        "half": "cuda_fp16.h",
        "bfloat16": "cuda_bf16.h",
        r"int\d+_t": "stdint.h",
    }

    def identity(self) -> object:
        # A wrapper such as ccache runs the next program of its name, so all those on the PATH count.
        found = (shutil.which(name, path=folder) for folder in os.get_exec_path() for name in ("nvcc", "gcc"))
        tools = list(dict.fromkeys(map(tool_identity, filter(None, (find_nvcc(), *found)))))
        return tools, {name: os.environ[name] for name in filter(_SETTING.fullmatch, sorted(os.environ))}

    def search_report(self, scratch: Path) -> str:
        (empty := scratch / "empty.cpp").touch()
        return self._run(["-E", "-Xcompiler=-v", str(empty)], scratch).stderr

    @property
    def is_debug(self) -> bool:
        return "-G" in self.flags or "--device-debug" in self.flags

    def run(self, arguments: Sequence[str], scratch: Path, what: object) -> None:
        """Run nvcc with these arguments too. A failure raises CompileError with nvcc's own words."""
        done = self._run(arguments, scratch)
        if done.returncode:
            words = diagnostics(done.stderr + done.stdout, scratch)
            kind = UnknownArchitectureError if "Unsupported gpu architecture" in words else CompileError
            raise kind(f"nvcc could not compile {what}:\n{words}")

    def _run(self, arguments: Sequence[str], scratch: Path) -> subprocess.CompletedProcess[str]:
        # nvcc splits -D and -I at commas and hands them to a shell. A response file keeps them text.
        response = scratch / "options"
        options = (re.sub(r"(\W)", r"\\\1", each) for each in self.preprocessor_options)
        response.write_bytes(os.fsencode("\n".join(options)))
        flags, named = without_architectures(self.flags)
        is_for_this_gpu = not named or capability(self.arch) in map(capability, named)
        # Only PTX is wanted. `-arch=sm_90a` would also compile for plain sm_90, which rejects `wgmma`.
        virtual = architecture(named, self.arch if is_for_this_gpu else None).replace("sm_", "compute_")
        command = [find_nvcc(), f'-Xcompiler="@{response}"', *flags, *arguments]
        command += [f"-gencode=arch={virtual},code={virtual}"] + ["-lineinfo"] * (not self.is_debug)
        return subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)

    def ptx(self, source: str, what: object, instances: Sequence[str] = ()) -> str:
        """Compile C++. `instance_symbol` finds in the result each template that `instances` names."""
        return self._ptx_and_includes(source, what, instances)[0]

    def cached_ptx(self, source: str, what: object, instances: Sequence[str]) -> tuple[str, Inputs]:
        name = "PTX", source, tuple(instances)
        return self.cached(name, lambda: self._ptx_and_includes(source, what, instances))

    def _ptx_and_includes(self, source: str, what: object, instances: Sequence[str]) -> tuple[str, list[str]]:
        with tempfile.TemporaryDirectory() as folder:
            scratch = Path(folder)
            (scratch / "kernels.cu").write_bytes(self.with_instances(source, instances))
            ptx, listing = scratch / "kernels.ptx", scratch / "files"
            arguments = ["-ptx", str(scratch / "kernels.cu"), "-o", str(ptx), "-MD", "-MF", str(listing)]
            self.run(arguments, scratch, what)
            return os.fsdecode(ptx.read_bytes()), listed_includes(listing)


def listed_includes(listing: Path) -> list[str]:
    """The files that a source includes, from the rule for `make` that nvcc has written."""
    lines = os.fsdecode(listing.read_bytes()).splitlines()[1:]
    names = (re.sub(r"\\([ #])", r"\1", line.strip().removesuffix(" \\")) for line in lines)
    return [name for name in names if name]


def without_architectures(words: Iterable[str]) -> tuple[list[str], list[str]]:
    """Split options into those that choose no architecture, and the ones that the rest name (sm_90a)."""
    kept, values = take_out(_ARCHITECTURE, words, PASSED_ON)
    return kept, [
        f"sm_{number}" for number in re.findall(r"(?:sm|compute|lto)_(\d+[a-z]?)", " ".join(values))
    ]


def architecture(named: Sequence[str], gpu: str | None = None) -> str:
    """The architecture to compile for: the name with most features for this GPU, or else for the newest."""
    if gpu:
        named = [gpu, *(each for each in named if capability(each) == capability(gpu))]
    return max(named, key=rank, default="sm_90")


def rank(arch: str) -> tuple[int, int]:
    """Sorts architectures by age, and then by features: sm_100, sm_100f, sm_100a."""
    return capability(arch), "fa".find(arch[-1])


def capability(arch: str) -> int:
    """90 for sm_90 or sm_90a."""
    number = re.fullmatch(r"sm_(\d+)[a-z]?", arch)
    if not number:
        raise ValueError(
            f"this kernel is compiled to PTX, so it needs an NVIDIA target such as sm_90, not {arch}"
        )
    return int(number[1])
