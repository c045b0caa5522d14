"""Every modelled instruction gives what a GPU gives, on edge and generated operands.

With a GPU the two are compared directly. Without one, the CPU's results are compared with digests of an
H100's, which a run on an H100 with GPUSYNC_UPDATE_GOLDEN=1 writes anew.
"""

import functools
import hashlib
import itertools
import os
import re
from pathlib import Path

import numpy as np
import pytest

import gpusync as gs
from gpusync.frontends.ptx.forms import look_up
from tests.ptx import arithmetic_cases, collective_cases
from tests.ptx.arithmetic_cases import BLOCK, kernel_text, operands, sources_of

DIGESTS = Path(__file__).with_name("h100_digests.txt")
THREADS = 1024
BATCH = 120

# The ISA's bounds on an approximation: relative, and absolute. The CPU's own rounding is allowed on top.
BOUNDS = {
    "div": (2**-22, 0),
    "rcp": (2**-23, 0),
    "sqrt": (2**-23, 0),
    "rsqrt": (2**-22.9, 0),
    "ex2": (2**-22, 0),
    "lg2": (2**-22, 2**-22),
    "sin": (0, 2**-14.7),
    "cos": (0, 2**-14.7),
    "tanh": (2**-11, 0),
    "ex2 f16": (2**-9.9, 0),
    "ex2 bf16": (2**-7, 0),
    "tanh f16": (0, 2**-10.987),
    "tanh bf16": (0, 2**-8),
    "rcp f64": (2**-19, 0),
    "rsqrt f64": (2**-19, 0),
}


def is_approximate(case):
    return bool(re.search(r"\.(approx|full)\.", case.name))


def group_of(case):
    return "approximate" if is_approximate(case) else re.match(r"%|\w+", case.name)[0]


@functools.cache
def groups():
    cases = sorted(arithmetic_cases.cases() + collective_cases.cases(), key=group_of)
    return {name: list(members) for name, members in itertools.groupby(cases, group_of)}


def results(cases, device, table):
    threads, rows = table.shape[-1], []
    for start in range(0, len(cases), BATCH):
        batch = cases[start : start + BATCH]
        out = gs.zeros((len(batch), threads), np.uint64, device)
        gs.loads(kernel_text(batch, threads))["apply"][threads // BLOCK, BLOCK](
            gs.to_device(table, device), out
        )
        rows += [specified(case, row, table) for case, row in zip(batch, out.numpy(), strict=True)]
    return rows


def floats(bits, type_):
    """The first element of each result, as a float64."""
    with np.errstate(invalid="ignore"):
        if type_.name.startswith("bf16"):
            return (bits.astype(np.uint32) << 16).view(np.float32).astype(np.float64)
        size = type_.size // type_.elements
        return bits.astype(f"u{size}").view(f"f{size}").astype(np.float64)


def specified(case, row, table):
    """The results, less what docs/ptx.md lists as differing: some NaNs' payloads, and one flush to zero."""
    row, type_ = row.copy(), case.types[-1]
    if case.name == "red.global.add.f32":
        a, b, _ = (floats(source, type_) for source in sources_of(case, table))
        with np.errstate(invalid="ignore"):
            row[(abs(a) < 2**-126) | (abs(a + b) < 2**-126)] = 0
    if type_.format and (
        case.name.startswith(("atom", "red.")) or (type_.name == "f64" and "cvt" not in case.name)
    ):
        several = sum(np.isnan(floats(source, type_)) for source in sources_of(case, table)) > 1
        where = several | case.name.startswith(("atom", "red.", "mma"))
        size = type_.size // type_.elements
        elements = row.view(f"u{size}").reshape(len(row), -1)
        elements[where[:, None] & (elements & type_.format.nan > type_.format.infinity)] = type_.format.nan
    return row


def digest(rows):
    return hashlib.sha256(np.array(rows).tobytes()).hexdigest()[:16]


def within_bounds(case, got, wanted, table):
    form, _ = look_up(case.name)
    type_, format_ = form.type, form.type.format
    relative, absolute = BOUNDS.get(f"{form.mnemonic} {type_.name.removesuffix('x2')}", BOUNDS[form.mnemonic])
    relative += 2.0**-format_.fraction_bits
    absolute += 2.0 ** (1 - format_.bias - format_.fraction_bits * ("ftz" not in form))
    close = np.ones(len(got), bool)
    for shift in range(0, type_.bits, type_.bits // type_.elements):
        x, y = (floats(row >> np.uint64(shift), type_) for row in (got, wanted))
        close &= np.isclose(x, y, relative, absolute, equal_nan=True)
    if form.mnemonic in ("sin", "cos"):
        close |= abs(floats(sources_of(case, table)[0], type_)) > 100 * np.pi
    return close


def differences(cases, got, wanted, table):
    for case, ours, theirs in zip(cases, got, wanted, strict=True):
        agree = within_bounds(case, ours, theirs, table) if is_approximate(case) else ours == theirs
        for thread in np.flatnonzero(~agree)[:2]:
            given = ", ".join(hex(source[thread]) for source in sources_of(case, table))
            yield f"{case.name} of {given} is {ours[thread]:#x} here and {theirs[thread]:#x} on the GPU"


@pytest.mark.parametrize("group", groups())
def test_the_cpu_agrees_with_the_gpu(group, hopper):
    cases, table = groups()[group], operands(int(os.environ.get("GPUSYNC_PTX_OPERANDS", 4096)), seed=1)
    found = list(differences(cases, results(cases, "cpu", table), results(cases, hopper, table), table))
    assert not found, "\n".join(found[:40])


def exact_groups():
    return {name: cases for name, cases in groups().items() if name != "approximate"}


def recorded():
    return dict(line.split() for line in DIGESTS.read_text().splitlines())


def test_the_digests_are_the_gpus(hopper):
    digests = {
        name: digest(results(cases, hopper, operands(THREADS))) for name, cases in exact_groups().items()
    }
    if os.environ.get("GPUSYNC_UPDATE_GOLDEN"):
        DIGESTS.write_text("".join(f"{name} {value}\n" for name, value in digests.items()))
    assert digests == recorded()


@pytest.mark.parametrize("group", exact_groups())
def test_the_cpu_gives_what_an_h100_gave(group):
    assert digest(results(groups()[group], "cpu", operands(THREADS))) == recorded()[group]


def test_approximations_are_near_the_truth():
    truths = {
        "rcp": np.reciprocal,
        "rsqrt": lambda x: 1 / np.sqrt(x),
        "lg2": np.log2,
        "ex2": np.exp2,
        "div": np.divide,
    }
    table = operands(THREADS)
    cases = [case for case in groups()["approximate"] if "ftz" not in case.name and case.name.endswith("f32")]
    for case, row in zip(cases, results(cases, "cpu", table), strict=True):
        name, sources = (
            case.name.partition(".")[0],
            [floats(x, case.types[0]) for x in sources_of(case, table)],
        )
        with np.errstate(all="ignore"):
            wanted = (truths.get(name) or getattr(np, name))(*sources).astype(np.float32).view(np.uint32)
        beyond = (case.name == "div.approx.f32") & (abs(sources[-1]) > 2.0**126)
        assert (within_bounds(case, row, wanted.astype(np.uint64), table) | beyond).all(), case.name
