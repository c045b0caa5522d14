"""Bulk copies, tensor copies and tensor maps give what an H100 and its driver give, over generated shapes.

As in test_instructions.py, a GPU is compared directly, and GPUSYNC_UPDATE_GOLDEN=1 records its digests.
"""

import ctypes
import os
from pathlib import Path

import numpy as np
import pytest

import gpusync as gs
from tests.ptx.tensor_cases import GROUPS, arguments, encodings, generated, results, specified
from tests.ptx.test_instructions import digest
from tests.support import slow

DIGESTS = Path(__file__).with_name("h100_tensor_digests.txt")
CASES = 500
REFUSED = bytes(128)


def recorded():
    return dict(line.split() for line in DIGESTS.read_text().splitlines())


def by_us(encoding):
    return REFUSED if encoding.refusal(90) else encoding.encoded()


def by_driver(encoding):
    def array(type_, values):
        return (type_ * 5)(*values)

    driver, out, word = ctypes.CDLL("libcuda.so.1"), ctypes.create_string_buffer(128), ctypes.c_uint64
    data_type, address, sizes, strides, box, steps, *options, pixels = encoding
    shape = out, data_type, len(sizes), word(address), array(word, sizes), array(word, strides)
    rest = array(ctypes.c_int, steps), *options
    if pixels:
        corners = (array(ctypes.c_int, each) for each in (pixels.lower, pixels.upper))
        status = driver.cuTensorMapEncodeIm2col(*shape, *corners, box[0], pixels.in_column, *rest)
    else:
        status = driver.cuTensorMapEncodeTiled(*shape, array(ctypes.c_int, box), *rest)
    assert status in (0, 1)
    return REFUSED if status else out.raw


def digest_of_maps(encode):
    return digest([list(encode(each)) for each in encodings(CASES)])


@pytest.mark.parametrize("group", GROUPS)
def test_the_cpu_agrees_with_the_gpu(group, hopper):
    cases = generated(group, int(os.environ.get("GPUSYNC_PTX_OPERANDS", 4096)), seed=1)
    differing = np.flatnonzero((results(cases, "cpu") != results(cases, hopper)).any(axis=1))
    assert not len(differing), [cases[number] for number in differing[:5]]


def test_maps_are_encoded_and_refused_as_by_the_driver(hopper):
    results(generated("bulk", 1), hopper)  # A launch leaves the context current, which the driver needs.
    assert [each for each in encodings(20000, seed=1) if by_us(each) != by_driver(each)][:5] == []


def test_the_digests_are_the_gpus(hopper):
    digests = {group: digest(results(generated(group, CASES), hopper)) for group in GROUPS}
    digests["maps"] = digest_of_maps(by_driver)
    if os.environ.get("GPUSYNC_UPDATE_GOLDEN"):
        DIGESTS.write_text("".join(f"{name} {value}\n" for name, value in digests.items()))
    assert digests == recorded()


@pytest.mark.parametrize("group", [pytest.param(each, marks=[slow] * (each != "common")) for each in GROUPS])
def test_the_cpu_gives_what_an_h100_gave(group):
    assert digest(results(generated(group, CASES), "cpu")) == recorded()[group]


def test_maps_are_those_that_an_h100s_driver_gave():
    assert digest_of_maps(by_us) == recorded()["maps"]


@slow
@pytest.mark.parametrize("group", GROUPS)
def test_the_checker_gives_the_same_and_finds_nothing(group):
    cases = generated(group, 60)
    kernel, arrays = arguments(cases)
    report = gs.check(kernel[len(cases), 32], *arrays, schedules=2)
    assert report.ok, report
    assert (specified(cases, *report.outputs[1:]) == results(cases, "cpu")).all()
