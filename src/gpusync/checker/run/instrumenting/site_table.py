"""Encode sites as the engine's records, and summarise which of the engine's features they need."""

from __future__ import annotations

import ctypes
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from gpusync.checker.engine.state import tables
from gpusync.checker.engine.state.codes import Area, Change, Number, Queue, Role, SiteKind, Update, Use
from gpusync.checker.run.sites import Site, accessed_values, invalidates, is_mbarrier
from gpusync.ir.attributes import (
    AccessKind,
    Alignment,
    AtomicOp,
    Attribute,
    BarrierKind,
    Completion,
    FailureKind,
    ProxyFence,
    RegisterRule,
    ShuffleUse,
)
from gpusync.ir.ops import Op
from gpusync.ir.program import Constant
from gpusync.ir.types import Agent, Order, Scalar, Scope, Space, bfloat16, bool_

AREAS = {
    Space.GENERIC: Area.ANY,
    Space.GLOBAL: Area.GLOBAL,
    Space.SHARED: Area.SHARED,
    Space.LOCAL: Area.LOCAL,
}
ROLES: dict[Attribute | None, Role] = {
    FailureKind.ASSERT: Role.ASSERTION,
    FailureKind.TRAP: Role.TRAP,
    FailureKind.UNSUPPORTED: Role.REFUSAL,
    FailureKind.RECURSION: Role.REFUSAL,
    AccessKind.ALLOCATED: Role.ALLOCATED,
    AccessKind.PAIR_ALLOCATED: Role.ALLOCATED,
    AccessKind.MAP_SOURCE: Role.MAP_SOURCE,
    Alignment.BEFORE_FREEING: Role.BEFORE_FREEING,
    Alignment.EVERY_THREAD: Role.EVERY_THREAD,
    Alignment.BY_WAVE: Role.BY_WAVE,
    AccessKind.VOLATILE: Role.VOLATILE,
    ShuffleUse.SUMMED: Role.SUMMED,
    BarrierKind.REDUCE: Role.REDUCTION,
    BarrierKind.WGMMA_FENCE: Role.WGMMA_FENCE,
    RegisterRule.FENCE: Role.WGMMA_FENCE,
    **{fence: Role[fence.name] for fence in ProxyFence if fence is not ProxyFence.ASYNC},
}
QUEUES = {
    Agent.COPY: Queue.COPIES,
    Agent.REMOTE: Queue.TRACKED,
    Agent.BULK_TRACKED: Queue.TRACKED,
    Agent.BULK_GROUPED: Queue.BULK_WRITES,
    Agent.WGMMA: Queue.WGMMA,
    Agent.TENSOR_LOAD: Queue.TENSOR_LOADS,
    Agent.TENSOR_STORE: Queue.TENSOR_STORES,
    **dict.fromkeys([Agent.TENSOR_MMA, Agent.TENSOR_COPY, Agent.TENSOR_SHIFT], Queue.TENSOR_CORE),
}
_SITE = np.dtype(tables.Site.ctype())


def site_address(state: Any, index: int) -> int:
    return int(state.sites + index * _SITE.itemsize)


def site_records(state: Any) -> Any:
    """A `World`'s table of sites, as an array of records."""
    return np.frombuffer(
        (ctypes.c_char * (state.site_count * _SITE.itemsize)).from_address(state.sites), _SITE
    )


class SiteTable:
    """The engine's records for the sites of one kernel, or for one site of a script.

    A scope beyond `widest` holds no more threads than `widest` does, so it is narrowed to that.
    """

    def __init__(self, sites: Sequence[Site], widest: Scope) -> None:
        self._widest = widest
        fences = [site for site in sites if site.kind is SiteKind.FENCE and site.order is not Order.RELAXED]
        strong = [site for site in sites if site.is_strong]
        self.levels = self._levels(site for site in sites if _acquires(site) or _releases(site))
        self.seq_cst_levels = self._levels(site for site in fences if site.order is Order.SEQ_CST)
        barriers = [site for site in sites if site.kind in (SiteKind.BARRIER, SiteKind.SYNC_LANE)]
        has_one_space = any(site.is_one_space for site in sites)
        self.splits_spaces = has_one_space or any(s.space is not Space.GENERIC for s in (*fences, *barriers))
        if any(s.kind is SiteKind.BARRIER and (s.is_bare or s.space is not Space.GENERIC) for s in barriers):
            self.levels |= 1 << Scope.BLOCK
        self.has_acquire_fences = any(map(_acquires, fences))
        if any(site.instruction.attribute is ProxyFence.TENSOR_AFTER for site in sites):
            self.levels |= 1 << Scope.BLOCK | 1 << Scope.CLUSTER | 1 << Scope.DEVICE
            self.has_acquire_fences = True
        self.has_cluster_barriers = any(site.kind is SiteKind.CLUSTER_ARRIVE for site in sites)
        self.has_strong_reads = any(site.may_read and site.kind is not SiteKind.REDUCTION for site in strong)
        self.narrowest = min(
            (site.scope for site in strong if not is_mbarrier(site.instruction)), default=Scope.SYSTEM
        )

        widest_acquire = max(map(self._acquire_reach, strong), default=0)
        narrowest_release = min((self._release_reach(site) for site in strong if site.may_write), default=0)
        mixes_spaces = len({site.is_one_space for site in strong}) > 1
        records = (tables.Site.ctype() * len(sites))()
        for site, record in zip(sites, records, strict=True):
            _describe(site, record)
            record.scope = self._scope(site)
            record.remembers = self._acquire_reach(site) < widest_acquire
            record.leaves_release = self._release_reach(site) > narrowest_release
            if mixes_spaces:
                record.remembers |= record.is_one_space
                record.leaves_release |= not record.is_one_space
        self.records = bytes(records)

    def _scope(self, site: Site) -> Scope:
        return min(site.scope, self._widest)

    def _acquire_reach(self, site: Site) -> int:
        return self._scope(site) if _acquires(site) else 0

    def _release_reach(self, site: Site) -> int:
        return self._scope(site) if _releases(site) else 0

    def _levels(self, sites: Iterable[Site]) -> int:
        return sum({1 << self._scope(site) for site in sites} - {1 << Scope.THREAD})


def _describe(site: Site, record: Any) -> None:
    instruction = site.instruction
    record.index, record.kind, record.is_scripted = site.index, site.kind, site.is_scripted
    record.area, record.size = AREAS[site.space], site.size
    record.acquires, record.releases = _acquires(site), _releases(site)
    record.is_seq_cst = site.order is Order.SEQ_CST
    record.operands = len(instruction.operands) if site.kind in (SiteKind.PRINT, SiteKind.FAIL) else 0
    record.role = ROLES.get(instruction.attribute, Role.OTHER)
    if record.role == Role.VOLATILE and instruction.is_one_space:
        record.role = Role.OTHER
    record.is_bare, record.is_one_space = site.is_bare, site.is_one_space
    if site.kind is SiteKind.STORE and is_mbarrier(instruction):
        record.role = Role.OTHER if invalidates(instruction) else Role.INITIALISATION
    is_named = instruction.op is Op.NAMED_BARRIER
    record.is_aligned = not is_named or instruction.operands[3] != Constant(bool_, False)
    if site.kind in (SiteKind.CLUSTER_ARRIVE, SiteKind.CLUSTER_WAIT):
        record.is_aligned = instruction.attribute is Alignment.ALIGNED
    if agent := instruction.agent:
        is_read = site.kind is SiteKind.LOAD or instruction.attribute is Completion.READS
        record.agent = agent
        record.queue = Queue.BULK_READS if agent is Agent.BULK_GROUPED and is_read else QUEUES[agent]
    if site.is_access:
        record.is_mbarrier, record.is_pair = is_mbarrier(instruction), site.is_pair
        record.reads_map = instruction.attribute is AccessKind.TENSOR_MAP
        record.is_async_proxy = agent >= Agent.BULK_TRACKED and not record.is_mbarrier
        values = accessed_values(instruction)
        record.extent = site.size * len(values)
        record.is_broadcast = instruction.attribute is AccessKind.BROADCAST
        record.is_noncoherent = instruction.attribute is AccessKind.NONCOHERENT
        record.is_replicated = site.is_replicated
        record.update = Update.EXCHANGE
        if instruction.op is Op.ATOMIC_UPDATE:
            assert isinstance(values[0].type, Scalar)
            record.update = Update[instruction.attribute_as(AtomicOp).name]
            record.number = _number(values[0].type)
    if site.is_strong:
        record.change, record.relies_on_value = _change(site), relies_on_value(site)
        record.is_used, record.decides = Use.USED in site.use, Use.DECIDES in site.use
        record.is_polled = Use.POLLED in site.use


def _change(site: Site) -> int:
    if not site.may_write or Use.ONLY_READS in site.use:
        return Change.NONE
    if site.kind is SiteKind.CAS:
        return Change.CAS
    if not site.may_read or (site.instruction.attribute is AtomicOp.EXCHANGE and Use.USED not in site.use):
        return Change.STORE
    return Change.UPDATE + Update[site.instruction.attribute_as(AtomicOp).name]


def only_stores(site: Site) -> bool:
    """Whether a strong access writes a value that does not depend on the old one, and ignores the old one."""
    return _change(site) == Change.STORE


def relies_on_value(site: Site) -> bool:
    """Whether it matters which value a strong access finds, and no compare-and-swap checks that value."""
    change = _change(site)
    uses_value = Use.USED in site.use if change == Change.NONE else change >= Change.UPDATE
    return uses_value and Use.VALIDATED not in site.use


def _number(type_: Scalar) -> Number:
    if type_.is_float:
        return Number.BFLOAT if type_ is bfloat16 else Number.FLOAT
    return Number.SIGNED if type_.is_signed else Number.UNSIGNED


def _acquires(site: Site) -> bool:
    kinds = (SiteKind.ATOMIC_LOAD, SiteKind.UPDATE, SiteKind.CAS, SiteKind.FENCE, SiteKind.CLUSTER_WAIT)
    return site.kind in kinds and site.order.acquires


def _releases(site: Site) -> bool:
    writes_strongly = site.is_strong and site.may_write
    return (writes_strongly or site.kind in (SiteKind.FENCE, SiteKind.CLUSTER_ARRIVE)) and site.order.releases
