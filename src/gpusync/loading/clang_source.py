"""HIP C++ or OpenCL C as a source of kernels, which are checked as written: clang optimises nothing.

Other builds are made only when a check asks: from edited text, with optimisation, or for another chip.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace

from gpusync.frontends.llvm.module import LlvmModule
from gpusync.loading.compilers.clang import HipBuild
from gpusync.loading.compilers.inlining import inlined
from gpusync.loading.compilers.inputs import UserFiles
from gpusync.loading.edited.files import AS_WRITTEN, SOURCE_CHANGED, CannotRecompileError, Files, Variation
from gpusync.loading.image import Image


class ClangSource:
    """A source text for clang, with a record of the user's files that went into its first build."""

    def __init__(self, build: HipBuild, text: str, what: object) -> None:
        self._build, self._text, self._what = build, text, what
        self._files = UserFiles()

    def image(self, file: str, instances: Sequence[str]) -> Image:
        named = tuple(instances)
        module = LlvmModule(inlined(self.first(named)), f"<LLVM IR of {file}>", target=self._build.arch)
        return clang_image(module, lambda variation, files: self.again(variation, files, named))

    @property
    def has_changed(self) -> bool:
        return self._files.have_changed

    def first(self, instances: Sequence[str] = ()) -> bytes:
        bitcode, inputs = self._build.bitcode(self._text, self._what, instances)
        self._files = UserFiles(inputs)
        return bitcode

    def again(self, variation: Variation, files: Files, instances: Sequence[str] = ()) -> bytes:
        if self.has_changed:
            raise CannotRecompileError(SOURCE_CHANGED)
        build = replace(self._build, arch=variation.arch or self._build.arch)
        return build.bitcode(self._text, self._what, instances, variation.is_optimised, files)[0]


def clang_image(module: LlvmModule, bitcode: Callable[[Variation, Files], bytes]) -> Image:
    """An image of the module, whose source `bitcode` compiles again when another build is needed."""
    text = functools.lru_cache(maxsize=8)(lambda variation, files: inlined(bitcode(variation, files)))
    return Image(module, functools.partial(text, AS_WRITTEN), varied=text)
