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


class Twin(NamedTuple):
    text: str
    kind: str
    is_hint: bool
    advice: str


def name_of(kernel):
    return re.match(r"kernel void (\w+)", kernel)[1]


def twins():
    """The default suite has the first twin of each kernel, and the second of those that test flags."""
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
                    marks=[] if count <= 1 + ("exchange" in name_of(kernel)) else [slow],
                )


def checked(kernel):
    return gs.check(kernel[2, 128], np.zeros(512, np.int32), np.zeros(512, np.int32))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("kernel", KERNELS, ids=name_of)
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
