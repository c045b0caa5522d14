"""Free the nodes of tries that nothing refers to. It runs between steps, when no register holds one."""

from __future__ import annotations

from gpusync.checker.engine.items import Joined, Node
from gpusync.checker.engine.pools import fill, free, index_in
from gpusync.checker.engine.state import Cluster, Location, Machine
from gpusync.checker.engine.tries import FANOUT, REMEMBERED_JOINS, node
from gpusync.frontends.python.definitions import function
from gpusync.frontends.python.intrinsics import i64, size_of
from gpusync.ir.layout import U32
from gpusync.runtime.cpu.barriers import BARRIERS


@function(inline=False)
def collect(machine: Machine) -> None:
    _mark(machine, machine.fence_order)
    cluster = machine.all_clusters
    while cluster:
        if cluster.live_blocks:
            _mark_cluster(machine, cluster)
        cluster = cluster.next
    locations = i64(index_in(machine.locations, machine.locations.next, Location))
    for index in range(locations):
        _mark_location(machine, Location.at(machine.locations.start)[index])

    kept = 0
    machine.nodes.free = 0
    for index in range(i64(index_in(machine.nodes, machine.nodes.next, Node)) - 1, 0, -1):
        swept = node(machine, index)
        if swept.marked:
            swept.marked = 0
            kept += 1
        else:
            free(machine.nodes, swept.address)
    fill(machine.joined.address, 0, REMEMBERED_JOINS * size_of(Joined))
    # As many new nodes as this took steps, so that collecting costs a constant for each.
    machine.node_credit = machine.least_credit + 2 * kept + locations + machine.live_threads


@function
def _mark_cluster(machine: Machine, cluster: Cluster) -> None:
    _mark(machine, cluster.arriving)
    _mark(machine, cluster.arrived)
    _mark(machine, cluster.departed)
    for rank in range(machine.cluster_blocks):
        block = cluster.blocks[rank]
        _mark(machine, block.clock)
        for name in range(BARRIERS):
            _mark(machine, block.barriers[name].clock)
        for index in range(machine.block_threads):
            thread = block.threads[index]
            _mark(machine, thread.clock)
            _mark(machine, thread.fenced)
            _mark(machine, thread.pending)
            _mark(machine, thread.released)
            _mark(machine, thread.observed)


@function
def _mark_location(machine: Machine, location: Location) -> None:
    _mark(machine, location.after_writes)
    _mark(machine, location.after_reads)
    entry = location.newest
    while entry:
        _mark(machine, entry.message)
        entry = entry.older


@function
def _mark(machine: Machine, trie: U32) -> None:
    if trie and not node(machine, trie).marked:
        _mark_below(machine, trie)


@function(inline=False)
def _mark_below(machine: Machine, trie: U32) -> None:
    root = node(machine, trie)
    root.marked = 1
    for digit in range(FANOUT):
        _mark(machine, root.children[digit])
