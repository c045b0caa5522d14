"""What a JIT compiler in the program knows about a kernel beyond its PTX, sent as a comment in that PTX."""

from __future__ import annotations

import base64
import json
import pickle
import warnings
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from gpusync.ir.source import CompileError
from gpusync.loading.edited.files import CannotRecompileError, Files, Rebuild

_MARK = "\n// gpusync: "


class Description(NamedTuple):
    parameters: Sequence[tuple[str, str]] = ()
    """For the first parameters of the module's only kernel, the name and the C type, such as `float*`."""
    sources: Mapping[str, str] = {}
    """The texts that are in no file, by the names that the PTX has for them."""
    is_library: bool = False
    """Whether the kernels are a library's own operators, which the user did not write."""
    kernels: Mapping[str, tuple[str, Sequence[tuple[str, str]]]] = {}
    """By symbol, the user's name for a kernel, and its `parameters`."""
    rebuild: str = ""
    """A pickled `Rebuild`, in base64. With it the server compiles a fix as the program's compiler would."""
    unoptimised: str = ""
    """A pickled `Rebuild` for the unoptimised build of C++, which keeps all shared variables."""

    def attached_to(self, ptx: str) -> bytes:
        """An image for `cuModuleLoadData`."""
        return f"{ptx.rstrip(chr(0))}{_MARK}{json.dumps(self._asdict())}\n\0".encode()


NO_DESCRIPTION = Description()


def rebuilt(saved: str, files: Files) -> str:
    if not saved:
        raise CannotRecompileError("gpusync was given only the PTX")
    try:
        rebuild: Rebuild = pickle.loads(base64.b64decode(saved))
        with warnings.catch_warnings(action="ignore"):  # The program has shown its compiler's warnings.
            return rebuild(files)
    except (CompileError, CannotRecompileError):
        raise
    except Exception as error:  # The program's objects and its compiler may raise anything outside it.
        raise CannotRecompileError(f"its compiler works only inside the program ({error})") from None


def detached(image: str) -> tuple[str, Description]:
    ptx, _, saved = image.partition(_MARK)
    return ptx, Description(**json.loads(saved or "{}"))
