"""A HIP program's device code, from the bitcode that was kept as its sources were compiled."""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence
from pathlib import Path

from llvmlite import binding

from gpusync.frontends.llvm.module import LlvmModule
from gpusync.ir.source import CompileError
from gpusync.loading.clang_source import clang_image
from gpusync.loading.compilers.inlining import inlined
from gpusync.loading.edited.files import Files, Variation
from gpusync.loading.image import Image
from gpusync.programs.process.hip_units import HipUnits
from gpusync.targets import llvm

FILE = "<the program's LLVM IR>"


class HipCode:
    def __init__(self, units: HipUnits, arch: str) -> None:
        self.units, self._arch = units, arch
        self._text = functools.cache(
            lambda paths: inlined(self._linked([units.bitcode[path] for path in paths]))
        )

    def image(self, source: Path) -> Image:
        """A new image of a source, with variables of its own. Relocatable sources make one image together."""
        paths = tuple(self.units.sources) if self.units.is_relocatable else (source,)

        def again(variation: Variation, files: Files) -> bytes:
            return self._linked([self.units.sources[path].again(variation, files) for path in paths])

        return clang_image(LlvmModule(self._text(paths), FILE, target=self._arch), again)

    def _linked(self, bitcodes: Sequence[bytes]) -> bytes:
        if not self.units.is_relocatable:
            return bitcodes[0]
        context = binding.create_context()
        texts = (_with_statics_defined(llvm.disassemble(each)) for each in bitcodes)
        first, *others = (binding.parse_assembly(text, context) for text in texts)
        try:
            for other in others:
                first.link_in(other)
        except RuntimeError as error:
            raise CompileError(f"the sources' device code could not be linked: {error}") from None
        return bytes(first.as_bitcode())


def _with_statics_defined(text: str) -> str:
    """clang renames a static variable that the host uses, but may leave earlier code with the old name."""
    for new, old in re.findall(r"(?m)^((@\w+)\.static\.\w+) = ", text):
        text = re.sub(rf"{old}(?![\w$.])", new, re.sub(rf"(?m)^{old} = external .*", "", text))
    return text
