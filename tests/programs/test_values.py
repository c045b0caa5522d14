"""A whole program knows which of its memory is set, and which of its suspect loads are used."""

import pytest

from tests.programs.test_agents import runner
from tests.programs.test_cases import FOLDER
from tests.programs.test_faults import named_lines
from tests.support import slow

UNSET = "uninitialised", {"add"}
FAULTS = {
    **dict.fromkeys(["kernel", "upload", "moved", "copied", "kernel_overlapping", "left-unset"], UNSET),
    **{name: ("uninitialised", {name}) for name in ("conditional", "picked")},
    **dict.fromkeys(["speculated", "speculated_overlapping"], ("race", {"carry write", "carry read"})),
    **dict.fromkeys(["widened", "widened_overlapping"], ("race", {"gather", "scatter"})),
    **dict.fromkeys(["stray", "stray_overlapping"], ("bounds", {"next"})),
    **{name + how: UNSET for name in ("moved", "copied") for how in ("+filled", "+beside", "+filled+beside")},
    "spare": ("race", {"spare"}),
    "again": ("race", {"spare", "again"}),
    "printed-race": ("race", {"shown write", "shown read"}),
    "printed-stray": ("bounds", {"shown read"}),
    "printed-unset": ("uninitialised", {"shown read"}),
}


@pytest.fixture(scope="module")
def run(sources, tmp_path_factory):
    return runner(tmp_path_factory.mktemp("values"), sources / "values.cu")


@pytest.mark.parametrize("name", FAULTS)
def test_a_used_value_is_found_and_an_unused_one_is_not(run, name):
    report = run(name)
    assert [(each.kind, named_lines(each)) for each in report.findings] == [FAULTS[name]], report
    twin = run(name, "fixed")
    assert twin.ok, twin


@pytest.mark.parametrize(
    "name, flags, kinds",
    [
        ("ticket_never_zeroed", "", ["uninitialised"]),
        ("ticket_never_zeroed", "-DFIXED", []),
        ("tail_rows_not_filled", "-arch=sm_90a", ["uninitialised"]),
        ("tail_rows_not_filled", "-arch=sm_90a -DFIXED", []),
        ("quiet_masked_tail", "", []),
    ],
)
@slow
def test_cases(tmp_path, name, flags, kinds):
    report = runner(tmp_path, FOLDER / f"{name}.cu", *flags.split())()
    assert [each.kind for each in report.findings] == kinds and not report.limit, report


@slow
def test_thrust_may_branch_on_the_junk_in_its_own_tiles(tmp_path):
    (source := tmp_path / "sets.cu").write_text(
        """#include <thrust/device_vector.h>
        #include <thrust/sequence.h>
        #include <thrust/set_operations.h>
        int main(int count, char**) {
          thrust::device_vector<int> a(5003), b(5003), c(5003);
          int* unset;
          cudaMalloc(&unset, 4 * a.size());
          thrust::sequence(a.begin(), a.end());
          auto other = count > 1 ? thrust::device_ptr<int>(unset) : b.data();
          thrust::set_intersection(a.begin(), a.end(), other, other + a.size(), c.begin());
        }"""
    )
    run = runner(tmp_path, source, "-O2")
    assert run().ok
    assert {each.kind for each in run("unset").findings} == {"uninitialised"}


@slow
def test_libraries_may_carry_the_unset_part_of_a_tile_or_a_word(sources, tmp_path):
    run = runner(tmp_path, sources / "partial_tiles.cu", "-arch=sm_90")
    assert run().ok
    found = [(each.kind, named_lines(each)) for each in run("more").findings]
    assert found == [("uninitialised", {name}) for name in ("scan", "narrow", "product")]


@slow
def test_cubs_stores_may_race_on_a_slot_that_nobody_uses(sources, tmp_path):
    run = runner(tmp_path, sources / "spare_slot.cu")
    assert run().ok
    assert [(each.kind, named_lines(each)) for each in run("kept").findings] == [("race", {"scatter"})]
