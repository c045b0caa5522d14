"""Run Triton's compiler for an AMD chip as far as LLVM IR, with AMD's device libraries left out.

Once linked and optimised, those libraries would turn an assertion or a print into a protocol with the host.
So the front end implements their functions by name, and we skip Triton's later stages, which would abort
without the libraries.
"""

from __future__ import annotations

import json
import re
import tempfile
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from gpusync.cache import cached

_DEVICE_LIBRARIES = ("ocml", "ockl")
_NEEDED = ("num_warps", "num_ctas", "shared", "launch_cooperative_grid", "tensordesc_meta")
_SCRATCH_SIZES = ("profile_scratch_size", "global_scratch_size")
_SCALAR_UPDATE = re.compile(
    r"(?m)^( *%(\S+) = tt\.atomic_rmw [^%]*)(%[^,]+)(.* : \((!tt\.ptr<[^>]*>),.* (loc\(.*))$"
)


def compile_for_amd(source: Any, target: Any, given: dict[str, Any]) -> Any:
    """Returns an object with the `asm` and `metadata` that a launch reads from a `CompiledKernel`."""
    from triton._C.libtriton import get_cache_invalidating_env_vars
    from triton.compiler import make_backend
    from triton.runtime.cache import get_cache_key

    backend = make_backend(target)
    options = backend.parse_options(given | source.parse_options())
    libraries = tuple(each for each in options.extern_libs if each[0] not in _DEVICE_LIBRARIES)
    object.__setattr__(options, "extern_libs", libraries)
    key = get_cache_key(source, backend, options, get_cache_invalidating_env_vars())
    text, metadata = json.loads(
        cached(
            key,
            Path(__file__).read_bytes(),
            lambda: json.dumps(_run_stages(source, backend, options)).encode(),
        )
    )
    return SimpleNamespace(asm={"llir": text}, metadata=SimpleNamespace(**metadata))


def _run_stages(source: Any, backend: Any, options: Any) -> tuple[str, dict[str, Any]]:
    from triton._C.libtriton import ir

    stages: dict[str, Any] = {}
    backend.add_stages(stages, options, source.language)
    context, metadata = ir.context(), {"target": backend.target, **vars(options)}
    ir.load_dialects(context)
    backend.load_dialects(context)
    codegen = backend.get_codegen_implementation(options)
    module = source.make_ir(backend.target, options, codegen, backend.get_module_map(), context)
    names = list(stages)
    for name in names[: names.index("llir")]:
        module = stages[name](module, metadata)
    text = stages["llir"](_with_own_pointers(module, context), metadata)
    sizes = {name: metadata.get(name, 0) for name in _SCRATCH_SIZES}
    return text, {name: metadata.get(name) for name in _NEEDED} | sizes


def _with_own_pointers(module: Any, context: Any) -> Any:
    """Triton gives a scalar atomic the line of its pointer's definition, so each gets its own pointer."""
    from triton._C.libtriton import ir

    casts = (
        r"%bits_\2 = tt.ptr_to_int \3 : \5 -> i64 \6\n"
        r"%own_\2 = tt.int_to_ptr %bits_\2 : i64 -> \5 \6\n"
    )
    text, count = _SCALAR_UPDATE.subn(casts + r"\1%own_\2\4", str(module))
    if not count:
        return module
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", suffix=".ttgir") as file:
        file.write(text)
        file.flush()
        edited = ir.parse_mlir_module(file.name, context)
    edited.context = context
    return edited
