"""Immutable tries, of which vector clocks, release clocks and maps are all made.

A node has eight children and a floor. A node never changes once it is made, so a copy is free, tries share
what they have in common, and a join visits only the parts in which its operands differ. Node 0 is the empty
trie.
"""

from __future__ import annotations

from gpusync.checker.engine.state.cells import Node
from gpusync.checker.engine.state.codes import DIGIT_BITS, Outcome
from gpusync.checker.engine.state.pools import free, index_in, reuse
from gpusync.checker.engine.state.world import World
from gpusync.frontends.python.definitions import function
from gpusync.frontends.python.intrinsics import size_of
from gpusync.ir.layout import I64, U32

FANOUT = 1 << DIGIT_BITS
RECENT_JOINS, COSTLY_JOINS = 1 << 12, 1 << 10
"""The cache of joins has two parts, so that the many small joins within a large one do not evict it.

A stream that often waits for another joins the same old subtrees each time, and must find them there.
"""
REMEMBERED_JOINS = RECENT_JOINS + COSTLY_JOINS
COSTLY = 32
"""A join is costly if it takes more than so many joins of nodes."""
NEVER = 0xFFFF_FFFF
"""The floor of a finished grid, which covers even its asynchronous accesses."""


@function
def node(world: World, trie: U32) -> Node:
    return Node.at(world.nodes.start)[trie]


@function
def child(world: World, trie: U32, digit: I64) -> U32:
    return node(world, trie).children[digit]


@function(inline=False)
def draft(world: World, trie: U32) -> U32:
    """Copy the trie's root. The caller may change the copy until something else refers to it."""
    world.node_credit -= 1
    made = Node.at(reuse(world, world.nodes, size_of(Node)))
    source = node(world, trie)
    for digit in range(FANOUT):
        made.children[digit] = source.children[digit]
    made.floor = source.floor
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
    """Give the trie with the larger floor at each node.

    If that equals an operand, the result is that operand.
    """
    if left == right or not right:
        return left
    if not left:
        return right
    return _join_roots(world, min(left, right), max(left, right))


@function(inline=False)
def _join_roots(world: World, left: U32, right: U32) -> U32:
    slot = world.joined[(left * 5 + right) % RECENT_JOINS]
    if slot.left == left and slot.right == right:
        return slot.result
    costly = world.joined[RECENT_JOINS + (left * 5 + right) % COSTLY_JOINS]
    if costly.left == left and costly.right == right:
        return costly.result
    if world.outcome == Outcome.OUT_OF_MEMORY:
        return left

    one, other = node(world, left), node(world, right)
    # Nothing adds to a finished grid's node, and keeping that node lets clocks go on sharing old parts.
    if one.floor == NEVER or other.floor == NEVER:
        return left if one.floor == NEVER else right
    world.joins += 1
    joins_before = world.joins
    result = draft(world, left)
    both = node(world, result)
    both.floor = max(one.floor, other.floor)
    is_one, is_other = both.floor == one.floor, both.floor == other.floor
    for digit in range(FANOUT):
        subtree = join(world, one.children[digit], other.children[digit])
        both.children[digit] = subtree
        is_one &= subtree == one.children[digit]
        is_other &= subtree == other.children[digit]
    if is_one or is_other:
        free(world.nodes, both.address)
        world.node_credit += 1
        result = left if is_one else right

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
