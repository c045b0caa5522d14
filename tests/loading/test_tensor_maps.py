"""A CUDA C++ kernel takes tensor maps from Python and from the command line, in a build for its own chip."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import gpusync as gs
from gpusync.cli.array_specs import parse_value
from tests.support import slow

SOURCE = Path(__file__).with_name("tensor_maps.cu")


@slow
def test_maps_in_a_struct_follow_their_arrays():
    flags = "-gencode arch=compute_80,code=sm_80 -gencode arch=compute_90a,code=[compute_90a,sm_90a]"
    launch, x = (
        gs.load(SOURCE, flags=flags)["copy_tile"][1, 128],
        np.random.default_rng(0).random((20, 32), "f4"),
    )
    job = 3, *(gs.tensor_map(each, (8, 32), swizzle=128) for each in (x, np.zeros((8, 32), np.float32)))
    report = gs.check(launch, job, True)
    assert report.ok and (report.outputs[0][2] == x[3:11]).all(), report
    assert "race" in {each.kind for each in gs.check(launch, job, False).findings}


@slow
@pytest.mark.parametrize("choice", ["--target sm_100a", "-- -arch=sm_90a"])
def test_the_command_that_is_offered_works(choice):
    def check(words):
        command = [sys.executable, "-m", "gpusync", "check", str(SOURCE), *words.split(), *choice.split()]
        return subprocess.run(command, capture_output=True, text=True, check=False)

    job = "(1024,tensor_map(float32[64,32],(8,32)),tensor_map(float32[64,32],(8,32)))"
    assert job in check("").stderr
    assert check(f"--grid 1 --block 128 --arg {job} --arg true").returncode == 0


def test_a_map_on_the_command_line():
    def parsed(text):
        return parse_value(text, np.random.default_rng(0))

    map_ = parsed("tensor_map(int16[4,64]=range, (2,64), 128)")
    assert map_.array[1, 0] == 64 and map_.encoding == gs.tensor_map(map_.array, (2, 64), 128).encoding
    with pytest.raises(ValueError, match="write a tensor map as in"):
        parsed("tensor_map(int16[4,64], 64)")
