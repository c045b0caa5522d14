"""A program makes tensor maps as with the real driver, and is built for the architecture that it names."""

from pathlib import Path

import pytest

from gpusync.programs.process.recipes import Recipe
from tests.programs.test_agents import runner
from tests.support import slow


@slow
def test_maps_are_made_by_link_and_by_entry_point_and_work_in_each_memory(sources, tmp_path, capfd):
    run = runner(tmp_path, sources / "tensor_maps.cu", "-arch=sm_90a", "-lcuda")
    report = run()
    assert report.ok, report
    assert capfd.readouterr().out == "CUDA_ERROR_INVALID_VALUE: invalid argument\n32\n64\n32\n"
    assert "CUDA_ERROR_INVALID_VALUE: the box's rows must be a multiple of 16" in " ".join(
        str(report).split()
    )
    assert "calls cuMemCreate" in run("cuMemCreate").limit


@pytest.mark.parametrize(
    "flags, target, chosen",
    [
        ("-arch=sm_90a", None, "sm_90a"),
        ("-arch compute_100f -code sm_100f", None, "sm_100f"),
        ("--generate-code=arch=compute_90a,code=[compute_90a,sm_90a] -arch=sm_90", None, "sm_90a"),
        ("-gencode arch=compute_100a,code=sm_100a -gencode arch=compute_90a,code=sm_90a", None, "sm_100a"),
        ("-gencode arch=compute_100a,code=sm_100a -gencode arch=compute_90a,code=sm_90a", "sm_90", "sm_90a"),
        ("-arch=native", "sm_100a", "sm_100a"),
        ("-arch=sm_90a", "sm_80", "sm_80"),
    ],
)
def test_each_spelling_of_an_architecture(flags, target, chosen):
    recipe = Recipe.parse([str(Path(__file__).parent / "sources" / "calls.cu"), *flags.split()], target)
    assert (recipe.arch, recipe.flags) == (chosen, ())
