"""Write docs/lowerings.md: `python -m tests.targets.lowerings_page > docs/lowerings.md`."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

from gpusync.explain.kernels import REFUSED
from gpusync.explain.primitives import explain_primitive
from gpusync.targets.lookup import GPU_TARGETS, target_named

COLUMNS = ("sm_75", "sm_90", "gfx90a", "gfx942", "gfx1100", "gfx1201")
SCOPES = ("block", "device", "system")
ORDERED = {
    "fence": ("acquire", "release", "acq_rel", "seq_cst"),
    "atomic_load": ("relaxed", "acquire", "seq_cst"),
    "atomic_store": ("relaxed", "release", "seq_cst"),
    "atomic_add": ("relaxed", "acquire", "release", "acq_rel", "seq_cst"),
}
SECTIONS = {
    "Narrow fences": [
        "fence seq_cst thread",
        "fence seq_cst warp",
        "fence acq_rel cluster",
        "fence acq_rel device shared",
        "fence acq_rel device global",
        "mem_fence shared",
        "mem_fence global",
    ],
    "Other atomics": [
        "atomic_add relaxed block shared",
        "atomic_add relaxed device float32",
        "atomic_max relaxed device",
        "atomic_max relaxed system",
        "atomic_exchange relaxed device",
        "atomic_cas relaxed device",
    ],
    "16-bit floats, vectors and pairs": [
        "atomic_add relaxed device bfloat16",
        "atomic_add relaxed device float16 x2",
        "atomic_add relaxed device bfloat16 x8",
        "atomic_add relaxed device float32 x4",
        "atomic_load relaxed device int64 x2",
        "atomic_cas relaxed device int64 x2",
    ],
    "Approximations": ["rsqrt", "fast_divide", "fast_exp"],
    "Barriers and lanes": [
        "sync_threads",
        "arrive_threads",
        "sync_cluster",
        "sync_lane",
        "ballot",
        "read_first_lane",
        "shuffle_xor",
        "match_all",
        "lane_sum",
    ],
    "Timing": ["memory_fence", "clock", "sleep"],
}

INTRODUCTION = """\
# Lowerings

This page shows the instructions that each [primitive](reference.md) becomes on each GPU. To see one case for
any chip, with a line on what its instructions do, ask `gpusync explain`:

```console
$ gpusync explain fence acquire device --target sm_90 --target gfx942
...
sm_90    fence.acquire.gpu               Invalidates L1, and waits for no store.
...
gfx942   s_waitcnt vmcnt(0) lgkmcnt(0)   Waits for pending accesses; invalidates L1, ...
         buffer_inv sc1
```

After the primitive's name, give any of an order, a scope, an address space, a dtype, and a vector length such
as `x4`. The command also explains each line of a Python kernel, or prints all of its assembly:

```sh
gpusync explain atomic_add release block shared float32
gpusync explain sum.py --kernel total --arg 'float32[1024]' --arg 'float32[1]'
gpusync explain sum.py --kernel total --arg 'float32[1024]' --arg 'float32[1]' --target sm_90 --assembly
```

Each row of the tables below is such a query, and each cell leaves out the instructions' registers.

- An atomic is on an int32 in global memory, unless its row says otherwise.
- sm_80 to sm_89 order memory as sm_75 does, and chips after sm_90 do as sm_90 does.
- gfx950 is the same as gfx942. gfx1030 is the same as gfx1100, except that it adds `dlc` to loads at device
  scope and wider.
- With an NVIDIA driver older than CUDA 12.7, sm_90 gets `fence.acq_rel` for an acquire or a release fence.
- An AMD cell shows every wait that may be needed. LLVM leaves out a wait if no such access is pending.
- NVIDIA's `atom.add.f32` flushes subnormals, so an addend below 2^-100 takes a compare-and-swap loop instead.
- A relaxed fence becomes no instruction on any chip.

The tables are made by compiling, with `python -m tests.targets.lowerings_page > docs/lowerings.md`."""


def page() -> str:
    sections = {
        f"`{name}`": [f"{name} {order} {scope}" for order, scope in itertools.product(orders, SCOPES)]
        for name, orders in ORDERED.items()
    }
    tables = (f"## {title}\n\n{_table(queries)}" for title, queries in (sections | SECTIONS).items())
    return "\n\n".join([INTRODUCTION, *tables, f"## What `clock` counts\n\n{_clocks()}"]) + "\n"


def _table(queries: Sequence[str]) -> str:
    return _markdown(["", *COLUMNS], [[query, *_cells(query)] for query in queries])


def _cells(query: str) -> Iterator[str]:
    name, *words = query.split()
    rows = explain_primitive(name, words, [target_named(column) for column in COLUMNS]).rows
    for column in COLUMNS:
        row = next(row for row in rows if column in row.targets)
        runs = [(line, len(list(same))) for line, same in itertools.groupby(row.instructions)]
        absent = "a compile error" if row.meaning.startswith(REFUSED) else "nothing"
        yield ("<br>".join(f"`{line}`" + f" ({count} times)" * (count > 1) for line, count in runs) or absent)


def _clocks() -> str:
    rows = explain_primitive("clock", (), list(GPU_TARGETS.values())).rows
    return _markdown(["Target", "Unit and wrap"], [[row.label, row.meaning] for row in rows])


def _markdown(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


if __name__ == "__main__":
    print(page(), end="")
