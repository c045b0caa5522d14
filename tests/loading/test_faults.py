"""The outside set of faulty CUDA kernels: each gives its finding, and its corrected form is clean."""

import re
from pathlib import Path

import numpy as np
import pytest

import gpusync as gs

FAULTS = sorted((Path(__file__).parents[3] / "shared" / "faults").glob("*.cu"))
ABSENT = pytest.param(
    None, marks=pytest.mark.skip(reason="needs the set of faulty kernels in ../shared/faults")
)


@pytest.mark.parametrize("path", FAULTS or [ABSENT], ids=lambda path: path and path.stem)
def test_the_fault_is_found_and_its_correction_is_clean(path):
    header = dict(re.findall(r"(\w+)=(\S+)", path.read_text().partition("\n")[0]))

    def check(**options):
        launch = gs.load(path, **options)["k"][int(header["grid"]), int(header["block"])]
        resident = int(header["resident"]) if "resident" in header else None
        return gs.check(launch, *(np.zeros(8192, np.int32) for _ in range(3)), resident=resident)

    (finding,) = check().findings
    assert finding.kind in header["finds"].split("|")
    assert {Path(location.file) for location in finding.locations} == {path}
    corrected = check(defines=["FIXED"])
    assert corrected.ok
    assert corrected.outputs[2][0] == int(header["out0"])
