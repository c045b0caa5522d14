"""Immutable tries, of which clocks, bags and maps are all made.

A node has eight children and a floor. Nothing changes once it is made, so a copy is free, tries share what
they have in common, and a join only visits the parts in which its operands differ. Node 0 is the empty trie.
"""

from __future__ import annotations

from gpusync.checker.engine.codes import DIGIT_BITS, Outcome
from gpusync.checker.engine.items import Node
from gpusync.checker.engine.pools import free, index_in, reuse
from gpusync.checker.engine.state import Machine
from gpusync.frontends.python.definitions import function
from gpusync.frontends.python.intrinsics import size_of
from gpusync.ir.layout import I64, U32

FANOUT = 1 << DIGIT_BITS
REMEMBERED_JOINS = 1 << 12


@function
def node(machine: Machine, trie: U32) -> Node:
    return Node.at(machine.nodes.start)[trie]


@function
def child(machine: Machine, trie: U32, digit: I64) -> U32:
    return node(machine, trie).children[digit]


@function(inline=False)
def draft(machine: Machine, trie: U32) -> U32:
    """A copy of the root, which may be changed until something else refers to it."""
    machine.node_credit -= 1
    made = Node.at(reuse(machine, machine.nodes, size_of(Node)))
    source = node(machine, trie)
    for digit in range(FANOUT):
        made.children[digit] = source.children[digit]
    made.floor = source.floor
    return index_in(machine.nodes, made.address, Node)


@function(inline=False)
def with_child(machine: Machine, trie: U32, digit: I64, subtree: U32) -> U32:
    if child(machine, trie, digit) == subtree:
        return trie
    made = draft(machine, trie)
    node(machine, made).children[digit] = subtree
    return made


@function
def join(machine: Machine, left: U32, right: U32) -> U32:
    """The trie with the larger floor at each node. If that is one of the two, it is that very one."""
    if left == right or not right:
        return left
    if not left:
        return right
    return _join_roots(machine, min(left, right), max(left, right))


@function(inline=False)
def _join_roots(machine: Machine, left: U32, right: U32) -> U32:
    slot = machine.joined[(left * 5 + right) % REMEMBERED_JOINS]
    if slot.left == left and slot.right == right:
        return slot.result
    if machine.outcome == Outcome.OUT_OF_MEMORY:
        return left

    one, other = node(machine, left), node(machine, right)
    result = draft(machine, left)
    both = node(machine, result)
    both.floor = max(one.floor, other.floor)
    is_one, is_other = both.floor == one.floor, both.floor == other.floor
    for digit in range(FANOUT):
        subtree = join(machine, one.children[digit], other.children[digit])
        both.children[digit] = subtree
        is_one &= subtree == one.children[digit]
        is_other &= subtree == other.children[digit]
    if is_one or is_other:
        free(machine.nodes, both.address)
        machine.node_credit += 1
        result = left if is_one else right

    slot.left, slot.right, slot.result = left, right, result
    return result


@function
def lookup(machine: Machine, trie: U32, key: U32, bits: I64) -> U32:
    """What a trie that is used as a map holds for a key of so many bits."""
    while bits > 0 and trie:
        bits -= DIGIT_BITS
        trie = child(machine, trie, _digit(key, bits))
    return trie


@function(inline=False)
def join_at(machine: Machine, trie: U32, key: U32, bits: I64, value: U32) -> U32:
    """The map with `value` joined to what it holds for `key`."""
    if bits <= 0:
        return join(machine, trie, value)
    bits -= DIGIT_BITS
    digit = _digit(key, bits)
    return with_child(machine, trie, digit, join_at(machine, child(machine, trie, digit), key, bits, value))


@function
def _digit(key: U32, shift: I64) -> I64:
    """The last digit of a key overlaps the one before, if its bits are not whole digits."""
    return key >> max(shift, 0) & FANOUT - 1
