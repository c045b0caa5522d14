"""The ordering tests. The model forbids each test's outcome, and allows it in the test's twins."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gpusync.litmus.hardware.rig import Memory


@dataclass(frozen=True)
class Ordering:
    group: str
    name: str
    memory: Memory
    text: str
    twins: dict[str, str]
    needs_two_gpus: bool = False


def litmus_text(name: str, places: Sequence[str], threads: Sequence[str], outcome: str) -> str:
    """Each thread is given as instructions between semicolons."""
    columns = [
        [f"P{number}@{place}", *filter(None, map(str.strip, code.split(";")))]
        for number, (place, code) in enumerate(zip(places, threads, strict=True))
    ]
    rows = (" | ".join(row) + " ;" for row in itertools.zip_longest(*columns, fillvalue=""))
    return "\n".join([f"PTX {name}", "{}", *rows, f"exists ({outcome})", ""])


class Reach(NamedTuple):
    """Where a writer and a reader are, and the scope that the test uses between them."""

    name: str
    places: tuple[str, str]
    scope: str
    too_narrow: str | None
    memories: tuple[Memory, ...]


_BLOCKS = tuple(f"cta {number}, gpu 0" for number in range(4))
_ONE_BLOCK = _BLOCKS[0], _BLOCKS[0]
_APART = _BLOCKS[0], _BLOCKS[1]
_ANYWHERE = Memory.SHARED, Memory.GLOBAL, Memory.MAPPED
_OUTSIDE_BLOCKS = Memory.GLOBAL, Memory.MAPPED

REACHES = (
    Reach("warp", ("warp 0, cta 0, gpu 0", "warp 0, cta 0, gpu 0"), "warp", None, _ANYWHERE),
    Reach("block", _ONE_BLOCK, "cta", "warp", _ANYWHERE),
    Reach(
        "cluster", ("cta 0, cluster 0, gpu 0", "cta 1, cluster 0, gpu 0"), "cluster", "cta", _OUTSIDE_BLOCKS
    ),
    Reach("device", _APART, "gpu", "cta", _OUTSIDE_BLOCKS),
    Reach("system", _APART, "sys", "cta", _OUTSIDE_BLOCKS),
    Reach("host writes", ("host", _BLOCKS[0]), "sys", "gpu", (Memory.MAPPED,)),
    Reach("host reads", (_BLOCKS[0], "host"), "sys", "gpu", (Memory.MAPPED,)),
    Reach("two GPUs", (_BLOCKS[0], "cta 0, gpu 1"), "sys", "gpu", (Memory.MAPPED,)),
)

_SCOPE_NAMES = {"warp": "warp", "cta": "block", "cluster": "cluster", "gpu": "device", "sys": "system"}
_CUDA_FENCES = {
    "warp": "threadfence_block",
    "cta": "threadfence_block",
    "cluster": "threadfence",
    "gpu": "threadfence",
    "sys": "threadfence_system",
}


class Handover(NamedTuple):
    """How the writer sets the flag after the data, and how the reader gets it before the data."""

    publish: str
    receive: str


def _fenced(flag_scope: str, before: str = "", after: str = "") -> Handover:
    return Handover(
        f"{before}; st.relaxed.{flag_scope} flag, 1", f"ld.relaxed.{flag_scope} r0, flag; {after}"
    )


def _handovers(flag_scope: str, scope: str) -> dict[str, Handover]:
    """Each public way to order a message at `scope`."""
    fences = {
        "fence release, acquire": (f"fence.release.{scope}", f"fence.acquire.{scope}"),
        "fence acq_rel": (f"fence.acq_rel.{scope}",) * 2,
        "fence seq_cst": (f"fence.sc.{scope}",) * 2,
        "threadfence": (_CUDA_FENCES[scope],) * 2,
    }
    if scope in ("warp", "cta"):
        fences["mem_fence"] = "mem_fence", "mem_fence"
        fences["write_mem_fence, read_mem_fence"] = "write_mem_fence", "read_mem_fence"
    if scope == "sys":
        fences["memory_fence"] = "memory_fence", "memory_fence"
    handovers = {name: _fenced(flag_scope, *pair) for name, pair in fences.items()}
    handovers["store release, load acquire"] = Handover(
        f"st.release.{scope} flag, 1", f"ld.acquire.{scope} r0, flag"
    )
    return handovers


def _message(reach: Reach, handover: Handover) -> str:
    threads = f"st.weak data, 1; {handover.publish}", f"{handover.receive}; ld.weak r1, data"
    return litmus_text("MP", reach.places, threads, r"P1:r0 == 1 /\ P1:r1 == 0")


def _message_passing(reach: Reach) -> Iterator[Ordering]:
    bare = _fenced(reach.scope)
    narrow = _handovers(reach.scope, reach.too_narrow) if reach.too_narrow else {}
    for memory, (name, handover) in itertools.product(
        reach.memories, _handovers(reach.scope, reach.scope).items()
    ):
        twins = {"unfenced": bare}
        # Only the generic forms can say warp scope; the others are never narrower than a block.
        if name in narrow and narrow[name] != handover and reach.too_narrow:
            twins[f"{_SCOPE_NAMES[reach.too_narrow]} scope"] = narrow[name]
        if reach.name == "device" and memory is Memory.GLOBAL:
            twins["writer unfenced"] = handover._replace(publish=bare.publish)
            twins["reader unfenced"] = handover._replace(receive=bare.receive)
        title = f"{reach.name}, {memory}: {_CUDA_FENCES[reach.scope] if name == 'threadfence' else name}"
        texts = {label: _message(reach, twin) for label, twin in twins.items()}
        yield Ordering(
            "message passing", title, memory, _message(reach, handover), texts, reach.name == "two GPUs"
        )


class Shape(NamedTuple):
    """A classic test. `{ld}`, `{st}` and `{atom}` are relaxed, and `{fence}` is where the fences go."""

    name: str
    threads: tuple[str, ...]
    outcome: str

    def text(self, places: Sequence[str], scope: str | None, fence: str = "") -> str:
        """With no scope, the accesses are weak."""
        strength = f"relaxed.{scope}" if scope else "weak"
        words = {"ld": f"ld.{strength}", "st": f"st.{strength}", "atom": f"atom.{strength}", "fence": fence}
        threads = [thread.format_map(words) for thread in self.threads]
        return litmus_text(self.name.replace(" ", "-"), places[: len(threads)], threads, self.outcome)


STORE_BUFFERING = Shape(
    "store buffering",
    ("{st} x, 1; {fence}; {ld} r0, y", "{st} y, 1; {fence}; {ld} r0, x"),
    r"P0:r0 == 0 /\ P1:r0 == 0",
)
LOAD_BUFFERING = Shape(
    "load buffering",
    ("{ld} r0, x; {fence}; {st} y, 1", "{ld} r0, y; {fence}; {st} x, 1"),
    r"P0:r0 == 1 /\ P1:r0 == 1",
)
TWO_PLUS_TWO_WRITES = Shape(
    "2+2W",
    ("{st} x, 1; {fence}; {st} y, 2", "{st} y, 1; {fence}; {st} x, 2"),
    r"x == 1 /\ y == 1",
)
INDEPENDENT_READS = Shape(
    "IRIW",
    ("{st} x, 1", "{st} y, 1", "{ld} r0, x; {fence}; {ld} r1, y", "{ld} r0, y; {fence}; {ld} r1, x"),
    r"P2:r0 == 1 /\ P2:r1 == 0 /\ P3:r0 == 1 /\ P3:r1 == 0",
)
WRITE_TO_READ_CAUSALITY = Shape(
    "WRC",
    ("{st} x, 1", "{ld} r0, x; {fence}; {st} y, 1", "{ld} r0, y; {fence}; {ld} r1, x"),
    r"P1:r0 == 1 /\ P2:r0 == 1 /\ P2:r1 == 0",
)
RELEASE_SEQUENCE = Shape(
    "release sequence",
    (
        "st.weak x, 1; {fence}; {atom}.add r0, y, 1",
        "{atom}.add r0, y, 1",
        "{ld} r0, y; {fence}; ld.weak r1, x",
    ),
    r"P2:r0 == 2 /\ P2:r1 == 0",
)
CUMULATIVITY = Shape(
    "cumulativity",
    (
        "st.weak x, 1; st.release.cta y, 1",
        "ld.acquire.cta r0, y; {fence}; {st} z, 1",
        "{ld} r0, z; {fence}; ld.weak r1, x",
    ),
    r"P1:r0 == 1 /\ P2:r0 == 1 /\ P2:r1 == 0",
)
BARRIER = Shape(
    "barrier",
    ("st.weak x, 1; {fence}; ld.weak r0, y", "st.weak y, 1; {fence}; ld.weak r0, x"),
    r"P0:r0 == 0 \/ P1:r0 == 0",
)
COHERENCE = (
    Shape("read, read", ("{st} x, 1", "{ld} r0, x; {ld} r1, x"), r"P1:r0 == 1 /\ P1:r1 == 0"),
    Shape("write, read", ("{st} x, 1; {ld} r0, x", "{st} x, 2"), r"P0:r0 == 2 /\ x == 1"),
    Shape("read, write", ("{ld} r0, x; {st} x, 1", "{st} x, 2"), r"P0:r0 == 2 /\ x == 2"),
    Shape("write, write", ("{st} x, 1; {st} x, 2", "{ld} r0, x; {ld} r1, x"), r"P1:r0 == 2 /\ P1:r1 == 1"),
)


def _across_blocks(shape: Shape, order: str, places: Sequence[str] = _BLOCKS) -> Ordering:
    twins = {"unfenced": "", "block scope": f"fence.{order}.cta"}
    if order == "sc":
        twins["acq_rel"] = "fence.acq_rel.gpu"
    return Ordering(
        shape.name,
        f"device, global: fence {'seq_cst' if order == 'sc' else order}",
        Memory.GLOBAL,
        shape.text(places, "gpu", f"fence.{order}.gpu"),
        {label: shape.text(places, "gpu", fence) for label, fence in twins.items()},
    )


def _with_fence(shape: Shape, reach: str, memory: Memory, name: str, fence: str | None = None) -> Ordering:
    where = next(each for each in REACHES if each.name == reach)
    text, twin = (shape.text(where.places, where.scope, each) for each in (fence or name, ""))
    return Ordering(shape.name, f"{reach}, {memory}: {name}", memory, text, {"unfenced": twin})


def orderings() -> Iterator[Ordering]:
    for reach in REACHES:
        yield from _message_passing(reach)
    yield _across_blocks(STORE_BUFFERING, "sc")
    yield _with_fence(STORE_BUFFERING, "device", Memory.GLOBAL, "threadfence")
    yield _with_fence(STORE_BUFFERING, "host reads", Memory.MAPPED, "threadfence_system")
    for fence in ("threadfence_block", "mem_fence", "read_mem_fence", "write_mem_fence"):
        yield _with_fence(STORE_BUFFERING, "block", Memory.GLOBAL, fence)
    yield _across_blocks(LOAD_BUFFERING, "acq_rel")
    yield _across_blocks(TWO_PLUS_TWO_WRITES, "sc")
    yield _across_blocks(INDEPENDENT_READS, "sc")
    yield _across_blocks(WRITE_TO_READ_CAUSALITY, "acq_rel")
    yield _across_blocks(RELEASE_SEQUENCE, "acq_rel")
    yield _across_blocks(CUMULATIVITY, "acq_rel", (*_ONE_BLOCK, _BLOCKS[1]))
    for memory in (Memory.SHARED, Memory.GLOBAL):
        yield _with_fence(BARRIER, "block", memory, "sync_threads", "bar.cta.sync 0")
    for shape in COHERENCE:
        twins = {"weak": shape.text(_APART, None)}
        yield Ordering(
            "coherence", f"device, global: {shape.name}", Memory.GLOBAL, shape.text(_APART, "gpu"), twins
        )
