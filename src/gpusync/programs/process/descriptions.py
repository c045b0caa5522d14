"""What a compiler in the program knows of a kernel that its PTX does not say. It travels as a comment."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import NamedTuple

_MARK = "\n// gpusync: "


class Description(NamedTuple):
    parameters: Sequence[tuple[str, str]] = ()
    """For the first parameters of the module's only kernel, the name and the C type, such as `float*`."""
    sources: Mapping[str, str] = {}
    """The texts that are in no file, by the names that the PTX has for them."""
    is_library: bool = False
    """Whether the kernels are a library's own operators, which the user did not write."""

    def attached_to(self, ptx: str) -> bytes:
        """An image for `cuModuleLoadData`."""
        return f"{ptx.rstrip(chr(0))}{_MARK}{json.dumps(self._asdict())}\n\0".encode()


NO_DESCRIPTION = Description()


def detached(image: str) -> tuple[str, Description]:
    ptx, _, saved = image.partition(_MARK)
    return ptx, Description(**json.loads(saved or "{}"))
