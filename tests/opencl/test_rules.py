"""OpenCL's memory model and its fixes, on the clean kernels of rules.cl and their faulty twins."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

import gpusync as gs
from tests.support import IS_SLOW, slow

SOURCE = Path(__file__).with_name("rules.cl")
PREAMBLE, *KERNELS = re.split(r"(?m)^(?=kernel )", SOURCE.read_text())
TWIN = re.compile(r"\s*// (\w+):(.*) => (hint)? ?(.*)")
TARGETS = ["gfx942", "gfx1100"] if IS_SLOW else ["gfx942"]
QUICK = {
    "local_exchange": (1, 3),
    "global_exchange": (2,),
    "early_return": (1,),
    "within_sub_group": (2,),
    "no_lockstep": (1,),
    "last_group": (2,),
    "message": (2,),
    "flag_in_other_space": (1,),
    "copy_in": (3,),
}
"""The kernels of the default suite, with the numbers of their twins there."""


class Twin(NamedTuple):
    text: str
    kind: str
    is_hint: bool
    advice: str


def name_of(kernel):
    return re.match(r"kernel void (\w+)", kernel)[1]


def twins():
    for kernel in KERNELS:
        lines, count = kernel.splitlines(), 0
        code = [line for line in lines if not TWIN.match(line)]
        for number, line in enumerate(lines):
            if twin := TWIN.match(line):
                at, count = number - count - 1, count + 1
                indent = re.match(" *", code[at])[0]
                text = "\n".join([PREAMBLE, *code[:at], indent + twin[2].strip(), *code[at + 1 :]])
                yield pytest.param(
                    Twin(text, twin[1], bool(twin[3]), twin[4]),
                    id=f"{name_of(kernel)}-{count}",
                    marks=[] if count in QUICK.get(name_of(kernel), ()) else [slow],
                )


def checked(kernel):
    return gs.check(kernel[2, 128], np.zeros(512, np.int32), np.zeros(512, np.int32))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    "kernel", [each for each in KERNELS if IS_SLOW or name_of(each) in QUICK], ids=name_of
)
def test_a_clean_kernel_has_no_finding(load, kernel, target):
    report = checked(load(PREAMBLE + kernel, arch=target)[name_of(kernel)])
    assert report.ok, report


@pytest.mark.parametrize("twin", list(twins()))
def test_a_faulty_twin_is_found_and_told_its_cure(load, twin):
    module = load(twin.text)
    report = checked(module[module.kernels[0]])
    assert {finding.kind for finding in report.findings} == {twin.kind}, report
    assert twin.advice in report.findings[0].fix, report
    assert all(each.verified != twin.is_hint and not each.caveat for each in report.findings), report
    assert not re.search(r"`__|cp\.async|atomicAdd|cuda|\b(thread|block|warp|shared)s?\b", str(report)), (
        report
    )


@slow
def test_tuning_keeps_the_seq_cst_that_orders_the_other_memory():
    module, arrays = gs.load(SOURCE), np.zeros((2, 512), np.int32)
    assert "+    while (!atomic_load_explicit(flag, memory_order_acquire))" in str(
        gs.tune(module["message"][2, 128], *arrays)
    )
    assert "0 of 3 places can be weaker" in str(gs.tune(module["flag_in_other_space"][2, 128], *arrays))
