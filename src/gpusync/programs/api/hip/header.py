"""Read hip_runtime_api.h, with its names changed to CUDA's for the handlers that HIP and CUDA share."""

from __future__ import annotations

import functools
import re
from pathlib import Path

from gpusync.programs.api.cuda.headers import Header

_RENAMED = {
    "__HIP_NODISCARD": "",
    "hipError_t": "cudaError",
    "hipDeviceAttribute_t": "cudaDeviceAttr",
    "hipDeviceAttribute": "cudaDevAttr",
    "hipDeviceProp_t": "cudaDeviceProp",
    "hipUUID": "cudaUUID_t",
    "hipDeviceArch_t": "unsigned int",
    "hip": "cuda",
}
_NAME = re.compile(rf"\b({'|'.join(_RENAMED)})")
_ERRORS = {
    "cudaErrorDeviceUninitialized": "cudaErrorInvalidContext",
    "cudaErrorInvalidKernelImage": "cudaErrorInvalidImage",
    "cudaErrorSymbolNotFound": "cudaErrorNotFound",
}
"""The errors that HIP names otherwise."""


class HipHeader(Header):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._text = _NAME.sub(lambda name: _RENAMED[name[0]], self._text)

    @functools.cached_property
    def version(self) -> int:
        """As in 70125424."""
        text = self._path.with_name("hip_version.h").read_text(errors="replace")
        major, minor, patch = map(int, re.findall(r"#define HIP_VERSION_(?:MAJOR|MINOR|PATCH) (\d+)", text))
        return (major * 100 + minor) * 100_000 + patch

    def _values(self, enumeration: str) -> dict[str, int]:
        """Most of HIP's enumerators have no explicit value."""
        values: dict[str, int] = {}
        value = -1
        for name, given in re.findall(r"(\w+)(?:\s*=\s*(\w+))?", self._body("enum", enumeration)):
            value = values[given] if given in values else int(given, 0) if given else value + 1
            values[name] = value
        values |= {name: values[own] for name, own in _ERRORS.items() if own in values}
        # A name such as `...Begin` only marks a range, and shares its value with the range's first name.
        return {name: value for name, value in values.items() if not name.endswith("Begin")}
