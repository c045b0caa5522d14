"""Each mistake of faults.cu is found at its lines, and its twin is clean."""

import re

import pytest

from gpusync.checker.settings import Settings
from gpusync.programs.choices import Choices
from gpusync.programs.device import queue
from gpusync.programs.device.execution import executor
from gpusync.programs.process.building import build
from gpusync.programs.process.recipes import Recipe
from gpusync.programs.runner import covered, run_built

FAULTS = {
    "barrier": ("race", {"tile write", "tile read"}, "`tile["),
    "streams": ("race", {"fill", "sum"}, "no event or sync between the write by kernel `fill` and the read"),
    "early_event": ("race", {"fill", "sum"}, "`data[0]`"),
    "cleared": ("race", {"zero", "bump"}, "the write by kernel `zero` and the write by kernel `bump`"),
    "restarted": ("race", {"restart", "bump"}, "the write by kernel `restart`"),
    "non_blocking": ("race", {"memset", "sum"}, "a write by a memset"),
    "per_thread": ("race", {"fill", "sum"}, "no event or sync"),
    "copy": ("race", {"copy", "sum"}, "a write by a copy of `data[63]`"),
    "columns": ("race", {"left", "right"}, "byte 12 of `data`"),
    "early_free": ("race", {"fill", "free async"}, "a write by `cudaFreeAsync`"),
    "graph": ("race", {"fill", "node"}, "no event or sync"),
    "managed": ("race", {"fill", "early read"}, "the host's read of `managed[3]`"),
    "pinned": ("race", {"upload", "early write"}, "the host's write"),
    "use_after_free": ("bounds", {"fill"}, "after it was freed"),
    "copy_after_free": ("bounds", {"late copy"}, "after it was freed"),
    "double_free": ("bounds", {"second free"}, "freed already"),
    "long_copy": ("bounds", {"long copy"}, "a copy writes 257 bytes"),
    "overrun": ("bounds", {"fill"}, "`out[64]` is outside"),
    "host_pointer": ("bounds", {"fill"}, "a write of address"),
    "device_pointer": ("bounds", {"dereference"}, "which is device memory"),
    "host_string": ("bounds", {"say"}, "printf is given a bad pointer"),
    "waits_for_stream": ("race", {"fill", "await"}, "a write and a volatile read"),
    "assert": ("assert", {"demand"}, "holds"),
    "hang": ("hang", {"await"}, "`flag[0]`"),
}


@pytest.fixture(scope="module")
def run(sources, tmp_path_factory):
    recipe = Recipe.parse([str(sources / "faults.cu")])
    built = build(recipe, covered(), tmp_path_factory.mktemp("faults"))
    return lambda *words, **choices: (
        run_built(built, ["faults", *words], Settings(), Choices(**choices)).report
    )


def named_lines(finding, role="fault"):
    return {at.text.partition("// ")[2] for at in finding.locations if at.role == role}


@pytest.mark.parametrize("name", FAULTS)
def test_a_mistake_is_found_and_its_twin_is_clean(run, name):
    kind, lines, words = FAULTS[name]
    report = run(name)
    assert [(each.kind, named_lines(each)) for each in report.findings] == [(kind, lines)], report
    assert words in report.findings[0].message
    assert run(name, "fixed").ok


def test_a_race_between_streams_says_which_event_is_missing(run):
    (finding,) = run("streams").findings
    assert re.search(
        r"event in stream 1 after the call at \S*faults.cu:\d+ .* have stream 2 wait", finding.fix
    )
    launches = [at.text.strip() for at in finding.locations if at.role == "link"]
    assert launches == ["sum<<<1, N, 0, two>>>(data, other);", "fill<<<1, N, 0, one>>>(data);"]


def test_use_after_free_shows_the_allocation_and_the_free(run):
    (finding,) = run("use_after_free").findings
    assert named_lines(finding, "link") == {"free"} and "data" in named_lines(finding, "call")


def test_cuda_free_does_not_wait_for_the_default_stream_to_finish_with_pooled_memory(sources, tmp_path):
    built = build(Recipe.parse([str(sources / "pooled.cu")]), covered(), tmp_path)
    (finding,) = run_built(built, ["pooled"], Settings(), Choices()).report.findings
    assert named_lines(finding) == {"fill", "free"}
    assert run_built(built, ["pooled", "fixed"], Settings(), Choices()).report.ok


def test_a_crash_keeps_the_findings_so_far(run):
    report = run("crash")
    assert [each.kind for each in report.findings] == ["race"]
    assert re.fullmatch(r"the program crashed at \S*faults.cu:\d+: Segmentation fault", report.limit)


@pytest.mark.parametrize(
    "name, reason",
    [
        ("exit", "the program exited with status 7"),
        ("texture", "the program calls cudaDestroyTextureObject at"),
        ("fork", "forked"),
    ],
)
def test_what_cannot_be_called_clean(run, capfd, name, reason):
    report = run(name)
    assert not report.ok and not report.findings and reason in report.limit
    assert capfd.readouterr().out.startswith("started\n")


def test_the_program_hears_of_a_failed_assertion(run, capfd):
    run("assert")
    assert capfd.readouterr().out == "started\ncudaErrorAssert\nfinished\n"


@pytest.mark.parametrize("name", ["handshake", "host_handshake", "waits_for_host"])
def test_data_handed_over_by_a_flag_is_no_race(run, name):
    assert run(name).ok


def test_an_overrun_of_a_large_allocation_is_named_from_its_start(run):
    (finding,) = run("large").findings
    assert f"`data[{1 << 30}]` is outside" in finding.message
    assert run("large", "fixed").ok


def test_only_chosen_kernels_are_checked(run):
    report = run("barrier", kernels=["fill"])
    assert report.ok and [each.kernel for each in report.launches] == ["fill"]
    assert "5 launches of other kernels ran unchecked" in report.notes
    assert run("barrier", kernels=["rev"]).findings
    assert "no kernel that was launched is named nothing" in run("barrier", kernels=["nothing"]).limit


def test_a_repeat_on_new_data_is_checked_unless_a_sample_is_asked_for(run):
    assert [named_lines(each) for each in run("late_race").findings] == [{"spread"}]
    report = run("late_race", samples=True)
    assert report.ok and "44 left out of the sample" in " ".join(str(report).split())


def test_repeats_on_the_same_data_run_unchecked_and_are_counted(run):
    report = run("same_data")
    assert report.ok and "43 unchecked repeats" in " ".join(str(report).split())


@pytest.mark.parametrize("name", ["rejected", "overwritten", "dropped"])
def test_a_rejected_launch_is_clean_only_if_the_program_reads_its_error(run, name):
    assert re.match(
        r"a launch at \S*faults.cu:\d+ failed with cuda\w+ \(.+\), and the program never", run(name).limit
    )
    assert run(name, "fixed").ok


def test_a_failure_in_an_unchecked_repeat_is_never_clean(run):
    report = run("late_assert", samples=True)
    assert not report.findings and "a kernel failed in a run that was not checked" in report.limit


def test_a_launch_on_new_data_from_the_host_is_no_repeat(run):
    assert [named_lines(each) for each in run("late_data").findings] == [{"spread"}]


@pytest.mark.parametrize("choices", [{"samples": True}, {"kernels": ["fill"]}])
def test_a_wild_pointer_in_an_unchecked_launch_is_still_found(run, choices):
    findings = run("late_overrun", **choices).findings
    assert [(each.kind, named_lines(each)) for each in findings] == [("bounds", {"poke"})]


def test_an_upload_too_large_to_hold_back_runs_alone_and_can_still_race(run, monkeypatch):
    monkeypatch.setattr(queue, "MOST_HELD_BYTES", 0)
    assert [named_lines(each) for each in run("large_upload").findings] == [{"large upload", "fill"}]
    monkeypatch.delattr(executor, "LiveWorld")
    assert run("large_upload", "fixed").ok


@pytest.mark.parametrize(
    ("name", "narrow", "wide"),
    [
        ("block_sizes", "__syncwarp()", "__syncthreads()"),
        ("grid_sizes", "__threadfence_block()", "__threadfence()"),
    ],
)
def test_a_fix_covers_the_larger_launches_that_come_later(run, name, narrow, wide):
    for words, fix in [("only_the_smallest",), narrow], [(), wide]:
        (finding,) = run(name, *words).findings
        assert finding.verified and fix in finding.fix, finding
