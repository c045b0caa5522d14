"""Immutable tries, of which vector clocks, release clocks and maps are all made.

A node has eight children and a *floor*, which in a clock is a tick that holds for every thread under the
node. A node never changes once it is made. So a copy is free, tries share what they have in common, and a
join visits only the parts in which its operands differ. Node 0 is the empty trie.

Most joins are of a clock and an older form of itself. So nodes form *lines*, in which each node holds all
that the one before it does. The join of two nodes of one line is simply the later node.
"""

from __future__ import annotations

import numpy as np

from gpusync.checker.engine.state.cells import Node
from gpusync.checker.engine.state.codes import DIGIT_BITS, Outcome
from gpusync.checker.engine.state.pools import index_in, reuse
from gpusync.checker.engine.state.sizes import COSTLY_JOINS, RECENT_JOINS
from gpusync.checker.engine.state.world import World
from gpusync.frontends.python.definitions import function
from gpusync.frontends.python.intrinsics import size_of
from gpusync.frontends.python.primitives import local_array, static_range
from gpusync.ir.layout import I64, U32, U64, Ptr

FANOUT = 1 << DIGIT_BITS
COSTLY = 32
"""A join is costly if it takes more than so many joins of nodes."""
NEVER = 0xFFFF_FFFF
"""The floor of a finished grid, which covers even its asynchronous accesses."""
LINE = 1 << 20
"""The most nodes in a line."""


@function
def node(world: World, trie: U32) -> Node:
    return Node.at(world.nodes.start)[trie]


@function
def child(world: World, trie: U32, digit: I64) -> U32:
    return node(world, trie).children[digit]


@function
def _copy(world: World, source: Node) -> Node:
    """A node with the same children and floor, which starts a line of its own."""
    world.node_credit -= 1
    world.last_line += LINE
    made = Node.at(reuse(world, world.nodes, size_of(Node)))
    for pair in static_range(FANOUT // 2):
        Ptr[U64].at(made.address)[pair] = Ptr[U64].at(source.address)[pair]
    made.floor, made.stamp, made.has_heir = source.floor, world.last_line, False
    return made


@function(inline=False)
def draft(world: World, trie: U32) -> U32:
    """Copy the trie's root. The caller may change the copy until something else refers to it."""
    return index_in(world.nodes, _copy(world, node(world, trie)).address, Node)


@function(inline=False)
def growing_draft(world: World, trie: U32) -> U32:
    """As `draft`, for a caller that will only add to the copy. The copy may then continue the root's line."""
    source = node(world, trie)
    made = _copy(world, source)
    if trie and not source.has_heir and (source.stamp + 1) % LINE:
        source.has_heir, made.stamp = True, source.stamp + 1
    return index_in(world.nodes, made.address, Node)


@function(inline=False)
def with_child(world: World, trie: U32, digit: I64, subtree: U32) -> U32:
    if child(world, trie, digit) == subtree:
        return trie
    made = draft(world, trie)
    node(world, made).children[digit] = subtree
    return made


@function
def with_floor(world: World, floor: U32) -> U32:
    """A trie of one node."""
    made = draft(world, 0)
    node(world, made).floor = floor
    return made


@function
def join(world: World, left: U32, right: U32) -> U32:
    """Give the trie with the larger floor at each node. If that equals an operand, it is that operand."""
    if left == right or not right:
        return left
    if not left:
        return right
    return _join_roots(world, min(left, right), max(left, right))


@function(inline=False)
def _join_roots(world: World, left: U32, right: U32) -> U32:
    one, other = node(world, left), node(world, right)
    if one.stamp ^ other.stamp < LINE:
        return left if one.stamp > other.stamp else right
    slot = world.joined[(left * 5 + right) % RECENT_JOINS]
    if slot.left == left and slot.right == right:
        return slot.result
    costly = world.joined[RECENT_JOINS + (left * 5 + right) % COSTLY_JOINS]
    if costly.left == left and costly.right == right:
        return costly.result
    if world.outcome == Outcome.OUT_OF_MEMORY:
        return left

    # Nothing adds to a finished grid's node, and keeping that node lets clocks go on sharing old parts.
    if one.floor == NEVER or other.floor == NEVER:
        return left if one.floor == NEVER else right
    world.joins += 1
    joins_before = world.joins
    subtrees, is_one, is_other = (
        local_array(FANOUT, np.uint32),
        one.floor >= other.floor,
        other.floor >= one.floor,
    )
    for digit in range(FANOUT):
        subtree = subtrees[digit] = join(world, one.children[digit], other.children[digit])
        is_one &= subtree == one.children[digit]
        is_other &= subtree == other.children[digit]
    result = left if is_one else right
    if not is_one and not is_other:
        result = growing_draft(world, left if other.has_heir else right)
        both = node(world, result)
        both.floor = max(one.floor, other.floor)
        for digit in range(FANOUT):
            both.children[digit] = subtrees[digit]

    if world.joins - joins_before > COSTLY:
        slot = costly
    slot.left, slot.right, slot.result = left, right, result
    return result


@function
def lookup(world: World, trie: U32, key: U32, bits: I64) -> U32:
    """Give the value that a trie, used as a map, holds for a key of so many bits."""
    while bits > 0 and trie:
        bits -= DIGIT_BITS
        trie = child(world, trie, _digit(key, bits))
    return trie


@function(inline=False)
def join_at(world: World, trie: U32, key: U32, bits: I64, value: U32) -> U32:
    """Give a copy of the map in which `value` is joined to the value for `key`."""
    if bits <= 0:
        return join(world, trie, value)
    bits -= DIGIT_BITS
    digit = _digit(key, bits)
    return with_child(world, trie, digit, join_at(world, child(world, trie, digit), key, bits, value))


@function
def _digit(key: U32, shift: I64) -> I64:
    """If a key's bits are not whole digits, its last digit overlaps the one before."""
    return key >> max(shift, 0) & FANOUT - 1
