"""Take apart the command line that would build a program with nvcc or hipcc."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from gpusync.ir.source import extension
from gpusync.loading.compilers import clang, nvcc
from gpusync.programs.process import toolkits
from gpusync.targets.amdgpu.chips import CHIPS

SOURCES = (".cu", ".hip", ".cpp", ".cc", ".cxx", ".c")
COMPILED = (".o", ".a", ".so")


class _Options(NamedTuple):
    """The options of a compiler that are not simply handed to it."""

    with_values: re.Pattern[str]
    ours_to_choose: re.Pattern[str]
    phases: re.Pattern[str]
    dropped: re.Pattern[str]
    """The libraries that the glue replaces, and the options that would only write extra files."""


_NVCC = _Options(
    nvcc.PASSED_ON,
    re.compile(r"--?(o|output-file|cudart|cudadevrt|compress-mode)(=|$)"),
    re.compile(r"--?(c|compile|dc|device-c|ptx|cubin|fatbin|lib|shared|E|M|dlink|run|dlto)"),
    re.compile(rf"-l({toolkits.LIBRARIES}|nvrtc|cudart|cudadevrt)(_static)?"),
)
_HIPCC = _Options(
    clang.PASSED_ON,
    re.compile(r"(-o|-M[FTQ]|--output|--rocm-path|--hip-path)(=|$)"),
    re.compile(r"-(c|S|E|M|shared|emit-llvm|fsyntax-only)|--(genco|emit-static-lib|\w+-(device|host)-only)"),
    re.compile(rf"-l(amdhip64|{toolkits.AMD_LIBRARIES})|--hip-link|--?save-temps(=\w+)?|-MM?D|-flto(=\w+)?"),
)


@dataclass(frozen=True)
class Recipe:
    sources: tuple[Path, ...]
    compiled: tuple[str, ...]
    flags: tuple[str, ...]
    arch: str
    """As in sm_90, sm_90a or gfx942."""

    @property
    def is_hip(self) -> bool:
        return clang.is_amd(self.arch)

    @property
    def are_all_hip(self) -> bool:
        """Whether `-x hip` makes even the C sources HIP."""
        return _says_hip(self.flags)

    @classmethod
    def parse(cls, words: Sequence[str], arch: str | None = None) -> Recipe:
        """Without `arch`, the GPU is one that the words name, or else sm_90, or gfx942 for a .hip file."""
        for_hipcc, chips = clang.without_architectures(words)
        has_hip_file = any(extension(word) == ".hip" and not word.startswith("-") for word in for_hipcc)
        if clang.is_amd(arch) or chips or has_hip_file or _says_hip(words):
            options, words, arch = _HIPCC, for_hipcc, _amd_chip([arch] if arch else chips)
        else:
            words, named = nvcc.without_architectures(words)
            options, arch = _NVCC, nvcc.architecture(named, arch)
        sources, compiled, flags = [], [], []
        remaining = iter(words)
        may_be_value = False
        for word in remaining:
            is_stray, may_be_value = not (may_be_value or word.startswith(("-", "@"))), False
            if options.ours_to_choose.match(word):
                if "=" not in word:
                    next(remaining, "")
            elif options.phases.fullmatch(word):
                raise ValueError(
                    f"{word} cannot be used: gpusync links a whole program, and keeps its device code"
                )
            elif options.with_values.fullmatch(word):
                flags += [word, next(remaining, "")]
            elif not word.startswith("-") and extension(word) in (*SOURCES, *COMPILED):
                if not os.path.isfile(word):
                    raise ValueError(f"there is no file {word}")
                if extension(word) in SOURCES:
                    sources.append(Path(word))
                else:
                    compiled.append(word)
            elif is_stray and not (options is _HIPCC and os.path.isfile(word)):  # clang links any file.
                raise ValueError(
                    f"`{word}` is neither a source nor a flag; put the program's arguments after `--`"
                )
            elif not options.dropped.fullmatch(word):
                flags.append(word)
                may_be_value = not _IS_COMPLETE.fullmatch(word)
        if not sources:
            raise ValueError("give the program's sources, as in: gpusync run app.cu -- its arguments")
        return cls(tuple(sources), tuple(compiled), tuple(flags), arch)

    @property
    def linker_flags(self) -> list[str]:
        """The flags, less `-x`, which would compile objects, and `-static`, which keeps the glue out."""
        pairs = zip(("", *self.flags), self.flags, strict=False)
        kept = (flag for before, flag in pairs if not _LANGUAGE.match(flag) and before not in ("-x", "--x"))
        return [_STATIC.sub("-no-pie", flag) for flag in kept]


_IS_COMPLETE = re.compile(r"[^-].*|.*=.*|-[gG]|-(?!ldir$|Ofc$)[DUILlO].+")
"""The words that are sure not to take the next word as their value."""
_LANGUAGE = re.compile("--?x(=|hip$|$)")
_STATIC = re.compile(r"(?<![^\s,=])--?static(-pie)?(?![^\s,])")


def _says_hip(words: Sequence[str]) -> bool:
    return "-xhip" in words or ("-x", "hip") in itertools.pairwise(words)


def _amd_chip(named: Sequence[str]) -> str:
    """The first of these that is modelled."""
    known = [chip.name for chip in CHIPS]
    if chosen := next((name for name in named or [clang.HipBuild.arch] if name in known), None):
        return chosen
    raise ValueError(f"a HIP program needs one of the AMD targets {', '.join(known)}, not {named[0]}")
