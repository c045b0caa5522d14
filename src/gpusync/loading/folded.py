"""Find the shared variables and stores that nvcc has optimised away, and a program that still has them."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Callable

from gpusync.frontends.ptx.module import PtxModule
from gpusync.frontends.sources import readable
from gpusync.ir.program import Program
from gpusync.ir.source import CompileError
from gpusync.loading.edited.files import CannotRecompileError, Rebuild, Unfolded
from gpusync.loading.edited.kernels import edited_program, lasting_name, same_kernel
from gpusync.loading.lost_stores import lines_without_stores
from gpusync.loading.shapes import with_shapes


class SecondModule:
    """The same module as nvcc builds it without optimisation. It is compiled when first needed."""

    def __init__(self, first: PtxModule, rebuild: Rebuild, may_lose_variables: Callable[[], bool]) -> None:
        self._first, self._rebuild, self._may_lose_variables = first, rebuild, may_lose_variables
        self.unfolded: Callable[[str, Program, bool, str | None], Unfolded | None] = functools.cache(
            self._unfolded
        )
        """Gives a kernel's unoptimised program, or None if the optimiser removed nothing of interest.

        Raises CannotRecompileError if that cannot be determined.
        """

    @functools.cached_property
    def _module(self) -> PtxModule | None:
        text = self._rebuild(())
        return PtxModule(text, f"{self._first.file}, unoptimised", like=self._first) if text else None

    def _unfolded(
        self, symbol: str, first: Program, cooperative: bool, source: str | None
    ) -> Unfolded | None:
        lines = lines_without_stores(first, source)
        try:
            if not (lines or self._may_lose_variables()) or not (module := self._module):
                return None
            counterpart = same_kernel(self._first, symbol, module)
            lost = _lost(module.shared_variables(counterpart), self._first.shared_variables(symbol))
            if not (lost or lines):
                return None
            program = with_shapes(module.program(counterpart, cooperative), source)
        except CompileError as error:
            raise CannotRecompileError(error.message.splitlines()[0].rstrip(":")) from None
        recompile = functools.partial(edited_program, module, self._rebuild, counterpart, cooperative)
        return Unfolded(program, frozenset(map(readable, lost)), lines, recompile)


def _lost(written: set[str], kept: set[str]) -> list[str]:
    """The shared variables in `written` that `kept` lacks, including arrays that were split into scalars.

    Variables are compared by name, since their symbols differ between builds.
    """
    missing = Counter(map(lasting_name, written)) - Counter(map(lasting_name, kept))
    return [symbol for symbol in written if missing[lasting_name(symbol)]]
