"""Drive LLVM for any target: parse, verify, optimise, emit.

Safe from several threads: each module has a context of its own, and llvmlite makes one call at a time.
"""

from __future__ import annotations

import contextlib
import functools
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

from llvmlite import binding

from gpusync import forks

Module = Any
"""An `llvmlite.binding.ModuleRef`."""
_LOCK = binding.ffi.lib._lock._lock
"""llvmlite's lock. We hold it to build a pipeline, or Ctrl-C during a wait could leave half an object."""
forks.held_across_forks.append(_LOCK)


@functools.cache
def _initialise() -> None:
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    binding.initialize_native_asmparser()


class Machine:
    """LLVM set up for one processor. `options` are those of llvmlite's `create_target_machine`."""

    def __init__(self, triple: str, processor: str, features: str = "", **options: Any) -> None:
        _initialise()
        self.triple = triple
        self._create = functools.partial(
            binding.Target.from_triple(triple).create_target_machine,
            cpu=processor,
            features=features,
            **{"codemodel": "default", **options},
        )
        self._machine = self._create()
        self._preamble = f'target datalayout = "{self._machine.target_data}"\ntarget triple = "{triple}"\n'

    @classmethod
    def host(cls, **options: Any) -> Machine:
        features = binding.get_host_cpu_features().flatten()
        return cls(binding.get_process_triple(), binding.get_host_cpu_name(), features, **options)

    def new_target_machine(self) -> Any:
        """An llvmlite target machine for an execution engine, which takes it over."""
        return self._create()

    def parse(self, text: str, libraries: Sequence[str] = ()) -> Module:
        """A verified module, linked with any others. Verifying keeps LLVM from aborting later."""
        context = binding.create_context()
        module = binding.parse_assembly(self._preamble + text, context)
        # If the module ends up in a garbage cycle, this keeps its context from being destroyed first.
        weakref.finalize(module, id, context).atexit = False
        module.verify()
        for library in libraries:
            module.link_in(binding.parse_assembly(self._preamble + library, context))
        return module

    def optimise(self, module: Module, level: int = 2, *, vectorise: bool = False) -> None:
        """Run LLVM's standard pipeline for -O`level`."""
        with self._pass_builder(level, vectorise) as builder:
            _run(builder.getModulePassManager(), builder, module)

    def simplified(self, text: str) -> str:
        """`text` after the first half of the pipeline, which unrolls loops only in full."""
        module = self.parse(text)
        for function in module.functions:
            if not function.is_declaration:
                with self._pass_builder(1) as builder:
                    _run(builder.getFunctionPassManager(), builder, function)
        return str(module)

    def run_passes(self, module: Module, names: Sequence[str]) -> None:
        """Run single passes, named as llvmlite's `add_<name>_pass` methods are."""
        with self._pass_builder(2) as builder:
            passes = binding.create_new_module_pass_manager()
            for name in names:
                getattr(passes, f"add_{name}_pass")()
            _run(passes, builder, module)

    @contextlib.contextmanager
    def _pass_builder(self, level: int, vectorise: bool | None = None) -> Iterator[Any]:
        with _LOCK:
            options = binding.PipelineTuningOptions(level)
            if vectorise is not None:
                options.loop_vectorization = options.slp_vectorization = options.loop_interleaving = vectorise
            yield binding.create_pass_builder(self._machine, options)

    def assembly(self, module: Module) -> str:
        """Emitting rewrites the module, so emit from a `module.clone()` if it is needed again."""
        return str(self._machine.emit_assembly(module))

    def object_code(self, module: Module) -> bytes:
        return bytes(self._machine.emit_object(module))


def disassemble(bitcode: bytes) -> str:
    return str(binding.parse_bitcode(bitcode, binding.create_context()))


def _run(passes: Any, builder: Any, module: Module) -> None:
    """A builder serves one run only: llvmlite leaves it with callbacks into that run's stack."""
    passes.run(module, builder)
    # llvmlite's own clean-up misses pass managers, whose first base class has an empty `_dispose`.
    binding.newpassmanagers.NewPassManager._dispose(passes)
    passes.detach()
