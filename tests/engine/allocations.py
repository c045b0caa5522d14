"""Generate PTX in which blocks allocate tensor memory, use it and free it, rightly and wrongly."""

import gpusync as gs
from gpusync.checker.run import prepare
from tests.engine.twin_allocation import Step
from tests.ptx.support import arrays, module_text

START = """.shared .align 16 .b32 base[16]; .shared .b64 gate, full; .reg .b32 start, at, rank;
.reg .pred warp<6>, lone<6>; mov.u32 rank, %ctaid.x; shr.u32 %r0, tid, 5; mov.u32 start, 0;
""" + " ".join(f"setp.eq.u32 warp{n}, %r0, {n}; setp.eq.u32 lone{n}, tid, {32 * n};" for n in range(6))
BLOCK = "bar.sync 0;"
CLUSTER = "barrier.cluster.arrive; barrier.cluster.wait;"
RELAXED = "barrier.cluster.arrive.relaxed; barrier.cluster.wait;"
BEFORE, AFTER = "tcgen05.fence::before_thread_sync;", "tcgen05.fence::after_thread_sync;"


class Kernel:
    """All its blocks run the same statements. Two blocks are a CTA pair, unless `group` is 1."""

    def __init__(self, blocks, warps, group=None):
        self.blocks, self.warps, self._group = blocks, warps, f"cta_group::{group or blocks}.sync.aligned"
        self._lines = module_text(START).splitlines()[:-1]

    def add(self, text):
        self._lines.append(text)
        return len(self._lines)

    def alloc(self, warp, columns=32, slot=0):
        return self.add(
            f"@warp{warp} tcgen05.alloc.{self._group}.shared::cta.b32 [base + {4 * slot}], {columns};"
        )

    def dealloc(self, warp, columns=32, address="start"):
        return self.add(f"@warp{warp} tcgen05.dealloc.{self._group}.b32 {address}, {columns};")

    def relinquish(self, warp):
        return self.add(f"@warp{warp} tcgen05.relinquish_alloc_permit.{self._group};")

    def store(self, warp, columns=1):
        values = ", ".join(["tid"] * columns)
        return self.add(f"@warp{warp} tcgen05.st.sync.aligned.32x32b.x{columns}.b32 [at], {{{values}}};")

    def subject(self):
        kernel = gs.loads("\n".join([*self._lines, "}"]))["k"]
        options = {"cluster": 2} if self.blocks == 2 else {}
        return prepare(kernel.configure(self.blocks, 32 * self.warps, **options).plan(*arrays()))


def ledger(draw):
    """Give a subject and its steps. Barriers part them, so only their order and operands may be wrong."""
    kernel = Kernel(draw.choice([1, 1, 2]), draw.choice([2, 2, 6]))
    steps, sizes, held, carelessness = [], [], [], draw.choice([0, 0.05, 0.1])

    def unless_careless(right, *wrong):
        return draw.choice(wrong) if draw.random() < carelessness else right

    def add(verb, columns=0, allocation=0, column=0, lane=0, warp=None):
        warp = draw.randrange(kernel.warps) if warp is None else warp
        kernel.add(CLUSTER if kernel.blocks == 2 else BLOCK)
        if verb == "alloc":
            line = kernel.alloc(warp, columns, len(sizes))
        elif verb == "relinquish":
            line = kernel.relinquish(warp)
        else:
            kernel.add(f"ld.shared.b32 at, [base + {4 * allocation}]; add.u32 at, at, {lane << 16 | column};")
            line = kernel.store(warp, columns) if verb == "store" else kernel.dealloc(warp, columns, "at")
            kernel.add("tcgen05.wait::st.sync.aligned;")
        steps.append(Step(verb, line, warp, columns, allocation, column, lane))

    def free(allocation):
        size = sizes[allocation]
        parts = [(size // 2, 0), (size // 2, size // 2)] if size > 32 and draw.random() < 0.2 else [(size, 0)]
        for columns, column in unless_careless(parts, [], parts * 2, [(2 * size, 0)], [(32, 16)], [(48, 0)]):
            add("dealloc", columns, allocation, column, unless_careless(0, 0, 0, 32))

    for _ in range(draw.randint(1, 3)):
        largest = min(sizes, default=draw.choice([32, 64, 64, 128, 256, 512]))
        size = unless_careless(
            draw.choice([largest, largest, max(32, largest // 2)]), 16, 96, *[2 * largest] * 3
        )
        if held and draw.random() < 0.4:
            free(held.pop(draw.randrange(len(held))))
        if unless_careless(False, True, False):
            add("relinquish")
        add("alloc", size)
        held.append(len(sizes))
        sizes.append(size)
        used, warp = unless_careless(held[-1], 0), draw.randrange(kernel.warps)
        lane = unless_careless(draw.choice([warp % 4 * 32] * 3 + [0]), 16, 32, 64, 96)
        add("store", 2, used, unless_careless(draw.choice([0, sizes[used] - 2]), sizes[used] - 1), lane, warp)
    if draw.random() < 0.5:
        add("relinquish")
    for allocation in draw.sample(held, len(held)):
        free(allocation)
    return kernel.subject(), steps


def _wait(kernel, warp, mbarrier):
    test = f"mbarrier.try_wait.parity.shared.b64 %p1, [{mbarrier}], 0; @!%p1 bra {mbarrier}_again;"
    kernel.add(f"@!lone{warp} bra {mbarrier}_past; {mbarrier}_again: {test} {mbarrier}_past:")


def tenancy(draw):
    """One warp allocates, one stores and one frees, with barriers of any strength between, or none."""
    blocks = draw.choice([1, 2, 2])
    kernel = Kernel(blocks, 2, draw.choice([1, blocks, blocks, blocks]))
    owner, user, freer = (draw.choice([0, 0, 1]) for _ in range(3))
    maker, guest = (draw.choice([owner] * 4 + [1 - owner]) for _ in range(2))
    has_guest, meets_first = blocks == 2 and draw.random() < 0.6, draw.random() < 0.7
    if has_guest:
        kernel.add(f"@lone{maker} mbarrier.init.shared.b64 [gate], 1;")
    if meets_first:
        kernel.add(draw.choice([RELAXED, RELAXED, RELAXED, CLUSTER, BLOCK]))
    kernel.alloc(owner)
    kernel.add(draw.choice([BLOCK, BLOCK, RELAXED, RELAXED, ""] if meets_first else [CLUSTER, RELAXED]))
    kernel.add(f"@warp{user} ld.shared.b32 start, [base]; @warp{freer} ld.shared.b32 start, [base];")
    if has_guest:
        kernel.add("xor.b32 %r1, rank, 1; mov.u32 %r2, gate; mapa.shared::cluster.u32 %r2, %r2, %r1;")
        kernel.add(f"@lone{guest} mbarrier.arrive.shared::cluster.b64 _, [%r2];")
    if draw.random() < 0.4:
        _refill(kernel, draw, user)
    kernel.add(f"add.u32 at, start, {32 * user << 16};")
    kernel.store(user)
    kernel.add("tcgen05.wait::st.sync.aligned;" * (draw.random() < 0.85))
    fenced = [BEFORE, RELAXED, AFTER]
    kernel.add(draw.choice([BLOCK, RELAXED, RELAXED, " ".join(fenced), " ".join(fenced[1:]), ""]))
    kernel.dealloc(freer)
    kernel.add(CLUSTER)
    return kernel.subject()


def _refill(kernel, draw, warp):
    """A bulk copy overwrites the word that has the allocation's address, and three words beside it."""
    if draw.random() < 0.25:
        kernel.add(f"@lone{warp} st.shared.b32 [base + {draw.choice([0, 4])}], 0;")
    kernel.add(f"@lone{warp} mbarrier.init.shared.b64 [full], 1;")
    kernel.add(draw.choice([BLOCK, BLOCK, BLOCK, f"fence.proxy.async; {BLOCK}", ""]))
    kernel.add(f"@lone{warp} mbarrier.arrive.expect_tx.shared.b64 _, [full], 16;")
    copy = "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes"
    kernel.add(f"@lone{warp} {copy} [base], [in], 16, [full];")
    _wait(kernel, warp, "full")


def parting(draw):
    """Give a subject whose warps branch to their last barriers, and how each warp ends."""
    kernel, ends = Kernel(1, 3), []
    ways = draw.choices(range(3), [3, 2, 1], k=3)
    kernel.alloc(0)
    kernel.add(f"{BLOCK} ld.shared.b32 start, [base];")
    kernel.add(" ".join(f"@warp{warp} bra way{way};" for warp, way in enumerate(ways)))
    for way in range(3):
        line = kernel.add(f"way{way}: {BLOCK}")
        following = draw.choice(["tcgen05.dealloc"] * 4 + ["st.global"])
        kernel.add("st.global.b32 [mine], tid;" * (following == "st.global"))
        kernel.dealloc(0)
        kernel.add("ret;")
        ends.append((line, following))
    return kernel.subject(), [ends[way] for way in ways]
