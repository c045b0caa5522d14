"""Compile OpenCL C with clang, which needs no headers or libraries for it but its own."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from gpusync.ir.source import CompileError
from gpusync.loading.compilers.clang import HipBuild, without_architectures
from gpusync.loading.compilers.inputs import Inputs
from gpusync.loading.edited.files import Files

_STANDARDS = ("CL1.2", "CL2.0", "CL3.0")
"""If the flags name no standard, these are tried in turn. A driver's default is the first."""
_STANDARD = re.compile(r"--?(?:cl-)?std=(?:CL(\d)\.(\d))?", re.IGNORECASE)
_EXTENSIONS = (
    *(
        f"cl_khr_subgroup_{name}"
        for name in "ballot clustered_reduce extended_types non_uniform_arithmetic non_uniform_vote "
        "rotate shuffle shuffle_relative".split()
    ),
    "cl_ext_float_atomics",
    *(
        f"__opencl_c_ext_fp{bits}_{space}_atomic_{name}"
        for bits in (32, 64)
        for space in ("global", "local")
        for name in ("add", "min_max")
    ),
)
"""The modelled extensions of OpenCL 2.0 and later, which clang declares only if their macros are defined."""
_ONLY_WARNINGS = ("incompatible-pointer-types", "int-conversion", "implicit-int")
"""Drivers' compilers accept these faults, which the newest clang makes errors."""


@dataclass(frozen=True)
class OpenClBuild(HipBuild):
    """The flags are those of `clBuildProgram`, or clang's own."""

    def bitcode(
        self,
        source: str,
        what: object,
        instances: Sequence[str] = (),
        optimised: bool = False,
        edited: Files = (),
    ) -> tuple[bytes, Inputs]:
        """Try each standard in turn. If all fail, raise the failure with the fewest errors."""
        if any(map(_STANDARD.match, self.flags)):
            return super().bitcode(source, what, (), optimised, edited)
        errors = []
        for standard in _STANDARDS:
            build = replace(self, flags=(*self.flags, f"-cl-std={standard}"))
            try:
                return build.bitcode(source, what, (), optimised, edited)
            except CompileError as error:
                errors.append(error)
        raise min(errors, key=lambda error: str(error).count("error:"))

    def _options(self, language: str) -> list[str]:
        self.require_lanes("OpenCL C")
        *_, standard = filter(None, map(_STANDARD.match, self.flags))
        version = int(f"{standard[1] or 2}{standard[2] or 0}0")
        # The built-in functions must stay calls. Linking ROCm's opencl.bc would lose a barrier's flags.
        options = ["--target=amdgcn-amd-amdhsa", f"-mcpu={self.arch}", "-nogpulib", "-cl-kernel-arg-info"]
        # A driver defines the version, and searches the working directory.
        options += [f"-D__OPENCL_VERSION__={version}", "-idirafter.", "-Qunused-arguments"]
        options += [f"-D{name}" for name in _EXTENSIONS if version >= 200]
        options += [f"-Wno-error={name}" for name in _ONLY_WARNINGS]
        # Nothing is optimised anyway, and this flag would keep calls from being inlined.
        flags = [flag for flag in without_architectures(self.flags)[0] if flag != "-cl-opt-disable"]
        return [*options, *self.preprocessor_options, *flags, "-x", "cl"]
