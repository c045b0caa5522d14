"""Compile a text with NVRTC, through CuPy's binding of it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from gpusync.ir.source import CompileError
from gpusync.loading.compilers.nvcc_edited import with_name
from gpusync.loading.edited.files import Files


class NvrtcSource(NamedTuple):
    name: str
    """The name that reports give the text."""
    code: str
    options: tuple[str, ...]
    instances: Sequence[str]

    def unoptimised(self) -> NvrtcSource:
        return self._replace(options=(*self.options, "-Ofc=max"))

    def ptx(self, files: Files) -> str:
        from cupy_backends.cuda.libs import nvrtc

        text = with_name(self.name, self.code, files)
        program = nvrtc.createProgram(text, "kernel.cu", (), ())
        try:
            for instance in self.instances:
                nvrtc.addNameExpression(program, instance)
            nvrtc.compileProgram(program, self.options)
            return str(nvrtc.getPTX(program).decode(errors="replace").rstrip("\0"))
        except nvrtc.NVRTCError:
            raise CompileError(f"NVRTC could not compile it:\n{nvrtc.getProgramLog(program)}") from None
        finally:
            nvrtc.destroyProgram(program)
