"""Small random programs: some drawn evenly from the dialect, some built as chains of hand-offs."""

import functools
import itertools
import random
import re
from dataclasses import dataclass, replace

from gpusync.litmus.conformance.orderings import litmus_text

SCOPES = ["warp", "cta", "cluster", "gpu", "sys"]
FENCES = ["acquire", "release", "acq_rel", "sc"]
UPDATE_ORDERS = ["relaxed", "acquire", "release", "acq_rel"]


@dataclass(frozen=True)
class Generated:
    places: tuple[tuple[int, int], ...]
    """Each thread's block and warp. Blocks 0 and 1 are one cluster, 2 and 3 another, and so on."""
    threads: tuple[tuple[str, ...], ...]
    dtype: str = "int32"
    shared: bool = False
    gpus: tuple[int, ...] = (0, 0)
    """Each cluster's GPU, in rising order."""
    apart: bool = False
    """Whether each cluster is a launch of its own. Otherwise each GPU has one launch."""

    def text(self):
        """The condition only serves to name every register and location."""
        places = [
            f"warp {warp}, cta {block}, cluster {block // 2}, gpu {self.gpus[block // 2]}"
            for block, warp in self.places
        ]
        threads = ["; ".join(code) for code in self.threads]
        loaded = [re.findall(r"(?:ld|atom)\S+ (r\d+)", code) for code in threads]
        terms = [f"P{thread}:{name}" for thread, names in enumerate(loaded) for name in names]
        terms += sorted(set(re.findall(r"\b[xyzfg]\b", " ".join(threads))))
        return litmus_text(
            "generated", places, threads, r" /\ ".join(f"{term} == 0" for term in terms or [0])
        )

    def smaller(self):
        """The programs with one thread or one instruction less."""
        for thread, code in enumerate(self.threads):
            if len(self.threads) > 2:
                yield replace(
                    self, places=_without(self.places, thread), threads=_without(self.threads, thread)
                )
            for at in range(len(code)):
                yield replace(
                    self, threads=(*self.threads[:thread], _without(code, at), *self.threads[thread + 1 :])
                )


def _without(items, index):
    return items[:index] + items[index + 1 :]


class _Draft:
    def __init__(self, draw, threads, gpus):
        """`gpus` is None for one launch, or else how many GPUs the launches are on."""
        self.draw, self.gpus, self.apart = draw, (0, 0), False
        if gpus:
            self.gpus, self.apart = (0, 0, gpus - 1, gpus - 1), gpus == 1 or draw.random() < 0.5
        blocks = 8 if gpus else draw.choice([1, 2, 2, 4, 4, 4])
        while True:
            self.places = tuple((draw.randrange(blocks), draw.randrange(2)) for _ in range(threads))
            if not gpus or len({block // 4 for block, _ in self.places}) == 2:
                break
        self.code = [[] for _ in range(threads)]
        self.values = itertools.count(1)
        self.names = itertools.count()

    def needed_scope(self, *threads):
        places = [self.places[thread] for thread in threads]
        blocks = {block for block, _ in places}
        clusters = {block // 2 for block in blocks}
        groups = [set(places), blocks, clusters, {self.gpus[cluster] for cluster in clusters}, {0}]
        return next(level for level, group in enumerate(groups) if len(group) == 1)

    def scope(self, *threads):
        """Mostly one that is wide enough for these threads."""
        narrowest = self.needed_scope(*threads) if self.draw.random() < 0.85 else 0
        return self.draw.choice(SCOPES[narrowest:])

    def register(self):
        return f"r{next(self.names)}"

    def load(self, location, order, scope, register=None):
        strength = order if order == "weak" else f"{order}.{scope}"
        return f"ld.{strength} {register or self.register()}, {location}"

    def store(self, location, order, scope):
        return f"st.{order if order == 'weak' else f'{order}.{scope}'} {location}, {next(self.values)}"

    def update(self, location, order, scope, register=None):
        value = next(self.values)
        operation = self.draw.choice(["add", "exch", "cas"] if register else ["add", "exch", "cas", "red"])
        if operation == "red":
            return f"red.{order}.{scope}.add {location}, {value}"
        expected = f"{self.draw.choice([0, self.draw.randrange(value)])}, " * (operation == "cas")
        return (
            f"atom.{order}.{scope}.{operation} {register or self.register()}, {location}, {expected}{value}"
        )

    def access(self, location, scope):
        kind = self.draw.choice(["load", "load", "store", "store", "update"])
        orders = {"load": ["weak", "relaxed", "acquire"], "store": ["weak", "relaxed", "release"]}
        return getattr(self, kind)(location, self.draw.choice(orders.get(kind, UPDATE_ORDERS)), scope)

    def block_mates(self, thread):
        return [other for other, place in enumerate(self.places) if place[0] == self.places[thread][0]]

    def finish(self):
        dtype = self.draw.choice(["int32", "int64"])
        shared = len(self.block_mates(0)) == len(self.code) and self.draw.random() < 0.5
        return Generated(self.places, tuple(map(tuple, self.code)), dtype, shared, self.gpus, self.apart)


def uniform(seed, gpus=None):
    """Two to four threads, with four to seven accesses in all, fences between some, and perhaps a barrier."""
    draw = random.Random(f"uniform {seed}")
    draft = _Draft(draw, draw.randint(2, 4), gpus)
    everyone = range(len(draft.code))
    locations = "xyz"[: draw.choice([1, 2, 2, 2, 3])]
    for thread in [*everyone, *draw.choices(everyone, k=draw.randint(4, 7) - len(everyone))]:
        if draft.code[thread] and draw.random() < 0.4:
            draft.code[thread].append(f"fence.{draw.choice(FENCES)}.{draft.scope(*everyone)}")
        draft.code[thread].append(draft.access(draw.choice(locations), draft.scope(*everyone)))
    if draw.random() < 0.25:
        for thread in draft.block_mates(0):
            draft.code[thread].insert(draw.randint(0, len(draft.code[thread])), "bar.cta.sync 0")
    return draft.finish()


def chain(seed, gpus=None):
    """The first thread touches x, each signals the next, and the last touches x if the signal came.

    Each link is mostly right, so that whether there is a race depends on one detail.
    """
    draw = random.Random(f"chain {seed}")
    draft = _Draft(draw, draw.randint(2, 4), gpus)
    last = len(draft.code) - 1

    def touch(writes):
        order, scope = draw.choice(["weak", "weak", "weak", "relaxed"]), draft.scope(0, last)
        return (draft.store if writes else draft.load)("x", order, scope)

    first_writes = draw.random() < 0.7
    # Fences at the two ends may order the links between, whose accesses then belong to other threads.
    ends = [f"fence.sc.{draft.scope(0, last)}"] * (draw.random() < 0.25)
    draft.code[0] += [touch(first_writes), *ends]
    flags = draw.choice(["fgz", "fgz", "fff"])
    met = set()
    for giver in range(last):
        mates = draft.block_mates(giver)
        guarded = any(each.startswith("b") for mate in mates for each in draft.code[mate])
        if giver + 1 in mates and not guarded and giver not in met and draw.random() < 0.4:
            met.update(mates)
            for mate in mates:
                draft.code[mate].append("bar.cta.sync 0")
        else:
            draw.choice([_signal, _signal, _signal, _see_nothing])(draft, giver, flags[giver])
    draft.code[last] += [*ends, touch(not first_writes or draw.random() < 0.4)]
    for code in draft.code:
        code.append("END:")
    return draft.finish()


def _signal(draft, giver, flag):
    """The giver writes the flag, and the next thread goes on only if it sees a write."""
    draw, pair, register = draft.draw, (giver, giver + 1), draft.register()
    release, acquire = (
        draw.choice(["access", "access", "fence", "fence", "fence", "none"]) for _ in range(2)
    )
    if release == "fence":
        draft.code[giver].append(f"fence.{draw.choice([*FENCES, *FENCES[1:], 'sc'])}.{draft.scope(*pair)}")
    write = draw.choice([draft.store, draft.store, draft.update])
    draft.code[giver].append(write(flag, "release" if release == "access" else "relaxed", draft.scope(*pair)))
    read = draw.choice([draft.load, draft.load, draft.update])
    order = "acquire" if acquire == "access" else "relaxed"
    draft.code[giver + 1] += [read(flag, order, draft.scope(*pair), register), f"beq {register}, 0, END"]
    if acquire == "fence":
        orders = [*FENCES, "acquire", "acq_rel", "sc", "sc"]
        draft.code[giver + 1].append(f"fence.{draw.choice(orders)}.{draft.scope(*pair)}")


def _see_nothing(draft, giver, flag):
    """Dekker's link: if the giver misses the next thread's write, its fence came before that thread's."""
    pair, register = (giver, giver + 1), draft.register()
    orders = [draft.draw.choice(["sc"] * 6 + [None] * 3 + FENCES) for _ in pair]
    before, after = ([f"fence.{order}.{draft.scope(*pair)}"] if order else [] for order in orders)
    draft.code[giver] += [*before, draft.load(flag, "relaxed", draft.scope(*pair), register)]
    draft.code[giver + 1] += [draft.store(flag, "relaxed", draft.scope(*pair)), *after]


def fenced(seed, gpus):
    """A chain whose links, mostly relaxed, force seq_cst fences of mixed scopes into an order.

    A link is a read that sees the giver's write, a read that misses the taker's, or two writes in order.
    Any two threads may share a plain location, written before one's fence and touched after the other's.
    """
    draw = random.Random(f"fenced {seed}")
    draft = _Draft(draw, draw.choice([2, 3, 3, 4, 4]), gpus)
    scopes = draw.choice([["gpu"], ["sys"], ["gpu", "sys"], ["gpu", "sys"], ["cta", "gpu", "sys", "sys"]])
    threads = range(len(draft.code))
    if len(threads) == 4 and draw.random() < 0.6:
        # There and back: the fences of the middle threads are ordered on another GPU than those of the ends.
        draft.places = tuple((4 * far + draw.randrange(4), draw.randrange(2)) for far in (0, 1, 1, 0))
        scopes = draw.choice([scopes, ["gpu"]])
    writer, toucher = (0, threads[-1]) if draw.random() < 0.6 else sorted(draw.sample(threads, 2))
    for thread, code in enumerate(draft.code):
        if thread == writer:
            code.append(draft.store("x", "weak", None))
        for _ in range(draw.choice([0, 1, 1, 1, 1, 1, 2])):
            code.append(f"fence.{draw.choice(['sc'] * 7 + ['acq_rel'])}.{draw.choice(scopes)}")
        if thread == toucher:
            code.append(draw.choice([draft.load, draft.store])("x", "weak", None))
        if thread + 1 in threads:
            flag, taker = "fgz"[thread], draft.code[thread + 1]
            write, read = draw.choice([draft.store, draft.store, draft.update]), draft.load
            gives, takes = draw.choice([(write, read), (read, write), (read, write), (write, draft.store)])
            synchronizes = takes == read and draw.random() < 0.6
            orders = ("release", "acquire") if synchronizes else ("relaxed", "relaxed")
            code.append(gives(flag, orders[0], draft.scope(thread, thread + 1)))
            taker.append(takes(flag, orders[1], draft.scope(thread, thread + 1)))
    return draft.finish()


ONE_LAUNCH = {"uniform": uniform, "chain": chain}
GENERATORS = ONE_LAUNCH | {
    f"{generate.__name__}-{name}": functools.partial(generate, gpus=gpus)
    for name, gpus in {"launches": 1, "gpus": 2}.items()
    for generate in (uniform, chain, fenced)
}
"""Those that end in `launches` spread the threads over launches on one GPU, and `gpus` over two GPUs."""
