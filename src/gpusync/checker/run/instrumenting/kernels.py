"""Compile a program for the engine, once for all the launches, orders and scopes that it is checked with.

A kernel's sites and its code are each made when they are first needed, and kept in the cache on disk. The
compiler is imported only when the cache lacks them.
"""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple, cast

from gpusync.cache import digest, kept
from gpusync.checker.engine.state.codes import Use
from gpusync.checker.engine.state.world import MOST_VALUES
from gpusync.checker.run.hooks import hooks
from gpusync.checker.run.instrumenting.interruptions import with_interruptions
from gpusync.checker.run.instrumenting.scratch import replicated_stores
from gpusync.checker.run.instrumenting.shuffles import with_narrow_shuffles
from gpusync.checker.run.instrumenting.site_table import SiteTable
from gpusync.checker.run.instrumenting.value_flow import value_flow
from gpusync.checker.run.sites import site_of
from gpusync.ir.lockstep import positions
from gpusync.ir.ops import Op
from gpusync.ir.pickling import pickled, unpickled
from gpusync.ir.program import Block, Function, Instruction, Program
from gpusync.ir.source import CompileError
from gpusync.ir.types import Scope, Space
from gpusync.targets.cpu import jit
from gpusync.targets.cpu.abi import FRAME_ALIGNMENT
from gpusync.targets.cpu.arithmetic import ROUTINES, routine_address
from gpusync.targets.cpu.variables import MODULE_MEMORY, function_address

if TYPE_CHECKING:
    from gpusync.checker.run.instrumenting.instrument import Instrumentation
    from gpusync.checker.run.instrumenting.taint_code import TaintInstrumentation
    from gpusync.targets.cpu.kernel import HostKernel

_Name = str | int | tuple[str, str]
"""Names an address in any process: by a hook's name, a variable's number, or a routine's text and symbol."""


class _Outline(NamedTuple):
    """What instrumenting a program has found, in a form for the cache: instructions are given by number."""

    sites: list[int | Instruction]
    """A site may also be an instruction that the instrumentation has added."""
    uses: list[int | Instruction]
    """The instructions that may use a value. A branch or a call is a copy without its targets or callee."""
    stack_bytes: int
    shared_offsets: list[int]


class _Text(NamedTuple):
    text: str
    symbol: str
    addresses: tuple[_Name, ...]
    frame_bytes: int
    effort: jit.Effort


class KernelCode:
    """One instrumentation of a program."""

    def __init__(self, program: Program, lockstep: bool, parameter_bytes: int, is_tracked: bool) -> None:
        self.program, self._is_tracked, self._settings = program, is_tracked, (lockstep, parameter_bytes)
        self._instructions = list(program.instructions())
        self._variables = program.variables(Space.GLOBAL)
        named = (each.callee for each in self._instructions if each.op is Op.ADDRESS_OF)
        taken = [function_address(function) for function in named if function]
        settings = is_tracked, self._settings, taken
        self._key = digest(
            pickled((program, settings), {jit.Address: lambda at: (str, (self._name_of(at),))})
        )
        self._lock = threading.Lock()
        self._lowered: tuple[Instrumentation, Program] | None = None
        self._written: _Text | None = None
        self._libraries: dict[jit.Effort, jit.Library] = {}
        self._outline: _Outline = unpickled(kept("sites", lambda: pickled(self._outlined()), self._key))

    @property
    def frame_bytes(self) -> int:
        return max(FRAME_ALIGNMENT, self._text().frame_bytes)

    def load(self, is_large_launch: bool) -> tuple[jit.Library, int]:
        """The loaded code and the address of its `void resume(Thread *)`. Only large launches optimise."""
        code = self._text()
        effort = code.effort if is_large_launch else jit.Effort.LIGHT
        with self._lock:
            if effort not in self._libraries:
                addresses = tuple(map(self._address_of, code.addresses))
                self._libraries[effort] = _load(code.text, code.symbol, addresses, effort)
        return self._libraries[effort], self._libraries[effort][code.symbol]

    def other_code(self, name: str, compile_: Callable[[], HostKernel]) -> HostKernel:
        """Give another compilation of the program, from the cache if it is there. The result has no sites."""

        def write() -> tuple[HostKernel, tuple[_Name, ...]]:
            code = compile_()
            return replace(code, addresses=(), program=Program(Function(""), []), sites=[]), tuple(
                map(self._name_of, code.addresses)
            )

        code, names = kept(name, write, self._key)
        return replace(code, addresses=tuple(map(self._address_of, names)), program=self.program)

    def _instrumented(self) -> tuple[Instrumentation, Program]:
        if not self._lowered:
            from gpusync.checker.run.instrumenting.instrument import Instrumentation
            from gpusync.checker.run.instrumenting.taint_code import TaintInstrumentation

            kind = TaintInstrumentation if self._is_tracked else Instrumentation
            instrumentation = kind(self.program, *self._settings)
            self._lowered = instrumentation, instrumentation.run()
        return self._lowered

    def _outlined(self) -> _Outline:
        instrumentation, _ = self._instrumented()
        numbers = {each: number for number, each in enumerate(self._instructions)}
        uses = cast("TaintInstrumentation", instrumentation).uses if self._is_tracked else []
        return _Outline(
            [numbers.get(each, each) for each in instrumentation.sites],
            [numbers[each] if each in numbers else _detached(each) for each in uses],
            instrumentation.stack_bytes,
            [instrumentation.shared_offsets[each] for each in self.program.variables(Space.SHARED)],
        )

    def _numbered(self, listed: list[int | Instruction]) -> list[Instruction]:
        return [self._instructions[each] if isinstance(each, int) else each for each in listed]

    def _text(self) -> _Text:
        def write() -> _Text:
            from gpusync.targets.cpu.kernel import compile_resume

            code = compile_resume(*self._instrumented())
            names = tuple(map(self._name_of, code.addresses))
            return _Text(code.text, code.symbol, names, code.frame_bytes, code.effort)

        with self._lock:
            if not self._written:
                self._written, self._lowered = kept("text", write, self._key), None
            return self._written

    def _name_of(self, address: int) -> _Name:
        if address in hooks():
            return hooks()._fields[hooks().index(address)]
        if address in ROUTINES:
            return ROUTINES[address].text, ROUTINES[address].symbol
        return [*map(MODULE_MEMORY.address_of, self._variables)].index(jit.Address(address))

    def _address_of(self, name: _Name) -> int:
        if isinstance(name, str):
            return int(getattr(hooks(), name))
        if isinstance(name, tuple):
            return routine_address(*name)
        return MODULE_MEMORY.address_of(self._variables[name])


def _detached(instruction: Instruction) -> Instruction:
    return replace(instruction, targets=tuple(Block() for _ in instruction.targets), callee=None)


class TrackedKernel(KernelCode):
    def __init__(self, program: Program, lockstep: bool, parameter_bytes: int) -> None:
        super().__init__(program, lockstep, parameter_bytes, is_tracked=True)
        self.uses = self._numbered(self._outline.uses)


class CheckedKernel(KernelCode):
    def __init__(self, program: Program, lockstep: bool, parameter_bytes: int) -> None:
        interrupted = with_interruptions(with_narrow_shuffles(program), lockstep)
        super().__init__(interrupted, lockstep, parameter_bytes, is_tracked=False)
        watched = self._numbered(self._outline.sites)
        for instruction in watched:
            if instruction.op in (Op.PRINT, Op.FAIL) and len(instruction.operands) > MOST_VALUES:
                message = f"a checked kernel can show at most {MOST_VALUES} values at a time"
                raise CompileError(message, at=instruction.span, fix="print them in several calls")

        watched.append(Instruction(Op.SUSPEND, span=program.kernel.span))
        replicated = replicated_stores(self.program)

        def find_uses() -> dict[int, Use]:
            uses = value_flow(program).uses
            return {index: uses[each] for index, each in enumerate(watched) if each in uses}

        sites = [site_of(each, index, each in replicated) for index, each in enumerate(watched)]
        for index, use in kept("uses", find_uses, self._key).items():
            sites[index] = replace(sites[index], use=use)
        self.sites = tuple(sites)
        """The last site is where a thread is before it starts and after it ends."""
        self.stack_bytes = self._outline.stack_bytes
        shared = self.program.variables(Space.SHARED)
        self.shared_offsets = dict(zip(shared, self._outline.shared_offsets, strict=True))
        self._positions: dict[bool, list[int]] = {}
        self._tables: dict[Scope, SiteTable] = {}

    def table(self, widest: Scope) -> SiteTable:
        """The table of sites for a world that has no overrides, and in which this is the first kernel."""
        if widest not in self._tables:
            self._tables[widest] = kept(f"table {widest}", lambda: SiteTable(self.sites, widest), self._key)
        return self._tables[widest]

    def positions(self, reverse: bool) -> list[int]:
        """Give the position of each site, by which lockstep orders the lanes of a wave."""
        if reverse not in self._positions:
            found = positions(self.program, reverse)
            self._positions[reverse] = [found.get(site.instruction, 0) for site in self.sites]
        return self._positions[reverse]

    @functools.cached_property
    def tracked(self) -> TrackedKernel:
        """The same kernel with the same sites, in code that also follows suspect values."""
        return TrackedKernel(self.program, *self._settings)


@functools.lru_cache(maxsize=64)
def checked_kernel(program: Program, lockstep: bool, parameter_bytes: int) -> CheckedKernel:
    return CheckedKernel(program, lockstep, parameter_bytes)


@functools.lru_cache(maxsize=64)
def _load(text: str, symbol: str, addresses: tuple[int, ...], effort: jit.Effort) -> jit.Library:
    return jit.Library(jit.cached_object_code(text, effort), [symbol], addresses)
