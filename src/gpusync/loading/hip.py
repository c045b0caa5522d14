"""HIP C++ as a source of kernels, which are checked as they were written: clang optimises nothing."""

from __future__ import annotations

from collections.abc import Sequence

from gpusync.frontends.llvm.module import LlvmModule
from gpusync.loading.clang import HipBuild
from gpusync.loading.image import Image
from gpusync.loading.inlining import inlined


class HipSource:
    def __init__(self, build: HipBuild, text: str, what: object) -> None:
        self._build, self._text, self._what = build, text, what

    def image(self, file: str, instances: Sequence[str]) -> Image:
        bitcode, _ = self._build.bitcode(self._text, self._what, instances)
        return Image(LlvmModule(inlined(bitcode), f"<LLVM IR of {file}>", target=self._build.arch))
