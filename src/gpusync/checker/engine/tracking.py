"""Follow suspect values through registers and memory until they are used, as MemorySanitizer does.

A value is used once it decides a branch, an address or a vote, is printed, or reaches global memory. Only a
plain copy of unset bits may go there, and stays unset. The taints form a graph, so a use finds every load
behind it.
"""

from __future__ import annotations

from gpusync.checker.engine.faults import report
from gpusync.checker.engine.regions import host_address, peek, poke, private_region, taints_at
from gpusync.checker.engine.shadow.definedness import EVERY_BIT, bits_of
from gpusync.checker.engine.state.codes import NOBODY, Area, Outcome, Reason, SiteKind, Update
from gpusync.checker.engine.state.log import unique_address
from gpusync.checker.engine.state.pools import carve, halt
from gpusync.checker.engine.state.tables import Site
from gpusync.checker.engine.state.taints import Rule, Source, Taint
from gpusync.checker.engine.state.world import Thread, Warp, World
from gpusync.frontends.python.definitions import function
from gpusync.frontends.python.intrinsics import i64, size_of, u32, u64
from gpusync.ir.layout import U8, U32, U64, Bool
from gpusync.runtime.cpu.lanes import lowest


@function
def _bits(world: World, index: U32) -> U64:
    """A taint's suspect bits. A value that has been used has none, since it need not be followed again."""
    taint = world.tracking.taints[index]
    return u64(0) if taint.is_used else taint.bits


@function
def _are_only_unset(world: World, left: U32, right: U32) -> Bool:
    taints = world.tracking.taints
    return (not left or taints[left].is_only_unset) and (not right or taints[right].is_only_unset)


@function(inline=False)
def _new(world: World, source: U8, bits: U64, left: U32, right: U32, is_unset_copy: Bool) -> U32:
    tracking = world.tracking
    if tracking.count == tracking.room:
        halt(world, Outcome.OUT_OF_MEMORY)
        return 0
    tracking.count += 1
    carve(world, tracking.pool, size_of(Taint))
    taint = tracking.taints[tracking.count]
    taint.source, taint.bits, taint.left, taint.right = source, bits, left, right
    taint.is_unset_copy, taint.is_only_unset = is_unset_copy, source == Source.UNSET
    if source == Source.DERIVED:
        taint.is_only_unset = _are_only_unset(world, left, right)
    return tracking.count


@function(inline=False)
def _joined(world: World, first: U32, second: U32, bits: U64, moves: Bool) -> U32:
    """Give the taint of a value with these suspect bits, made from two others.

    `moves` says if only by moving.
    """
    taints = world.tracking.taints
    left = first if _bits(world, first) else u32(0)
    right = second if _bits(world, second) and second != left else u32(0)
    if not left:
        left, right = right, u32(0)
    if not bits or not left:
        return 0
    is_unset_copy = moves and taints[left].is_unset_copy and (not right or taints[right].is_unset_copy)
    adds_nothing = not right or (taints[left].source == Source.DERIVED and taints[left].right == right)
    if adds_nothing and taints[left].bits == bits and taints[left].is_unset_copy == is_unset_copy:
        return left
    return _new(world, Source.DERIVED, bits, left, right, is_unset_copy)


@function(inline=False)
def reduce_taints(world: World, warp: Warp, group: U64) -> None:
    """The lanes of a reduction have their values' taints as their `operand`, and each gets the result's."""
    total, lanes = u32(0), group
    while lanes:
        total = _joined(world, total, warp.threads[lowest(lanes)].operand, u64(EVERY_BIT), False)
        lanes &= lanes - 1
    while group:
        warp.threads[lowest(group)].operand = total
        group &= group - 1


@function
def _comes_only_from(world: World, index: U32, origin: U32) -> Bool:
    taints = world.tracking.taints
    while index > origin and taints[index].source == Source.DERIVED and not taints[index].right:
        index = taints[index].left
    return index == origin


@function(inline=False)
def derive(thread: Thread, rule: U32, left: U32, right: U32, first: U64, second: U64, width: U64) -> U32:
    """The taint of an operation's result, whose bits are those of the mask `width`.

    `first` and `second` are the operands' values or, for a shift, how far the bits go up and down.
    """
    if not left | right:
        return 0
    world = thread.world
    if rule >= Rule.AND_DATA:
        rule = rule - Rule.AND_DATA + Rule.AND if _are_only_unset(world, left, right) else u32(Rule.XOR)
    ours, theirs = _bits(world, left), _bits(world, right)
    bits, moves = ours | theirs, Rule.AND <= rule <= Rule.SIGNED_SHIFT and rule != Rule.XOR
    if rule == Rule.EXCLUDE and _comes_only_from(world, left, right):
        return 0
    if rule == Rule.ANY_BIT:
        bits = u64(EVERY_BIT) if bits else bits
    elif rule == Rule.CARRY or rule == Rule.EXCLUDE:
        bits |= ~bits + 1
    elif rule == Rule.AND:
        bits = ours & theirs | ours & second | theirs & first
    elif rule == Rule.OR:
        bits = ours & theirs | ours & ~second | theirs & ~first
    elif rule == Rule.SHIFT:
        bits = ours << (first & 63) >> (second & 63)
    elif rule == Rule.SIGNED_SHIFT:
        bits = u64(i64(ours << (first & 63)) >> i64(second & 63))
    return _joined(world, left, right, bits & width, moves)


@function(inline=False)
def use(thread: Thread, index: U32, place: U32) -> None:
    """The instruction that `place` numbers uses the value, and so all the loads that it came from."""
    world = thread.world
    taints = world.tracking.taints
    if not index or taints[index].is_used:
        return
    taints[index].is_used, taints[index].bits = True, 0
    while index:
        taint = taints[index]
        index = u32(taint.bits)
        if taint.source == Source.DERIVED:
            index = _push(taints, taint.left, _push(taints, taint.right, index))
        elif taint.source == Source.RACY:
            world.tracking.used[taint.detail] = 1
        else:
            _report(
                thread, taint, Reason.UNSET if taint.source == Source.UNSET else Reason.OUT_OF_RANGE, place
            )


@function
def _push(taints: Taint, index: U32, rest: U32) -> U32:
    """Put a taint at the head of the list of those whose use has yet to be followed back."""
    if not index or taints[index].is_used:
        return rest
    taints[index].is_used, taints[index].bits = True, rest
    return index


@function
def _report(thread: Thread, load: Taint, reason: U32, place: U32) -> None:
    fault = report(thread, thread.world.sites[load.left], reason, NOBODY, NOBODY, load.detail)
    if fault:
        fault.thread, fault.other_thread, fault.event = load.right, thread.number, place
        fault.other_writes = load.is_partly_set


@function
def _loaded_from(thread: Thread, site: Site, source: U8, bits: U64, detail: U64) -> U32:
    index = _new(thread.world, source, bits, site.index, thread.number, source == Source.UNSET)
    thread.world.tracking.taints[index].detail = detail
    return index


@function
def _in_memory(thread: Thread, site: Site) -> U32:
    """The taint of the bytes that the thread has just read."""
    world, address = thread.world, thread.accessed
    unset, world.tracking.unset = world.tracking.unset, 0
    found, last = u32(0), u32(0)
    bits, fresh = u64(0), u64(0)
    for byte in range(i64(site.size) if unset else 0):
        here = unset & u64(0xFF) << 8 * u64(byte)
        index = u32(0) if site.region.area == Area.GLOBAL else taints_at(thread, site.region, address)[byte]
        if here and not index:
            fresh |= here
        elif here and _bits(world, index):
            bits |= here
            if index != last:
                found, last = _joined(world, found, index, unset, True), index
    if fresh:
        last = _loaded_from(thread, site, Source.UNSET, fresh, unique_address(thread, address))
        world.tracking.taints[last].is_partly_set = unset != bits_of(site.size)
        return _joined(world, found, last, bits | fresh, True)
    return _joined(world, found, 0, bits, True)


@function
def _is_followed(world: World, site: Site) -> Bool:
    return site.is_counted and world.tracking.loads <= world.tracking.sample


@function(inline=False)
def loaded(thread: Thread, index: U32) -> U32:
    """The taint of the element that a plain load has just given."""
    world, site = thread.world, thread.grid.sites[index]
    tracking, whole = world.tracking, bits_of(site.size)
    if thread.is_stopped:
        return 0
    if tracking.has_strayed:
        tracking.has_strayed = False
        return _loaded_from(thread, site, Source.STRAY, whole, unique_address(thread, thread.accessed))
    found = _in_memory(thread, site)
    if not _is_followed(world, site):
        return found
    return _joined(
        world, found, _loaded_from(thread, site, Source.RACY, whole, tracking.loads - 1), whole, False
    )


@function
def _with_racing_store(thread: Thread, site: Site, taint: U32) -> U32:
    """A store to memory that keeps no taints counts as used."""
    world, whole = thread.world, bits_of(site.size)
    if site.region.area != Area.SHARED or not site.region.to_defined:
        world.tracking.used[world.tracking.loads - 1] = 1
        return taint
    own = _loaded_from(thread, site, Source.RACY, whole, world.tracking.loads - 1)
    return _joined(world, taint, own, whole, False)


@function(inline=False)
def stored(thread: Thread, index: U32, taint: U32, place: U32) -> None:
    """The thread has just stored an element with this taint."""
    world, site = thread.world, thread.grid.sites[index]
    if _is_followed(world, site) and not thread.is_stopped:
        taint = _with_racing_store(thread, site, taint)
    if thread.is_stopped or not _bits(world, taint):
        return
    region, address = site.region, thread.accessed
    if region.area == Area.GLOBAL and not world.tracking.taints[taint].is_unset_copy:
        use(thread, taint, place)
    elif region.to_defined:
        poke(host_address(thread, region, address) + region.to_defined, site.size, ~_bits(world, taint))
        for byte in range(i64(site.size) if region.area != Area.GLOBAL else 0):
            taints_at(thread, region, address)[byte] = taint
    elif region.area == Area.GLOBAL:
        world.tracking.has_dropped_unset = True


@function(inline=False)
def accessed(thread: Thread, index: U32, operand: U32, place: U32) -> U32:
    """The taint of what a strong access has just read. `operand` is the taint of its operand."""
    world, site = thread.world, thread.grid.sites[index]
    if thread.is_stopped:
        return 0
    old = _in_memory(thread, site)
    if site.kind == SiteKind.CAS:
        use(thread, old, place)
    if site.update != Update.EXCHANGE:
        operand = _joined(world, old, operand, bits_of(site.size), False)
    stored(thread, index, operand, place)
    return old


@function(inline=False)
def printed(thread: Thread, start: U64, size: U64) -> None:
    """Python calls this for the bytes that the thread's `printf` has read, all of which are in one region."""
    region = private_region(thread.grid, start)
    if start - region.start >= region.size or not region.to_defined:
        return
    for byte in range(i64(size)):
        if peek(host_address(thread, region, start) + region.to_defined + u64(byte), 1) != 0xFF:
            use(thread, taints_at(thread, region, start)[byte], u32(thread.value))
