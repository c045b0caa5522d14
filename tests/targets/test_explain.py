"""`gpusync explain`, and the page that is made from it."""

import json
from pathlib import Path

import pytest
from typer.testing import CliRunner

from gpusync.cli.main import app
from gpusync.explain.primitives import FORMS, explain_primitive
from gpusync.targets.lookup import target_named
from tests.targets.lowerings_page import page

KERNELS = """\
import gpusync as gs
print("[bold]loading")

@gs.kernel
def publish(data, flag):
    data[0] = 1  # [/not markup]
    gs.fence("release", "device")
    gs.atomic_store(flag, 0, 1, "relaxed", "device")  # [/not markup]

@gs.kernel
def plain(data):
    data[0] = 1
"""
PUBLISH = "--kernel", "publish", "--arg", "int32[1]", "--arg", "int32[1]"


def explain(*words):
    return CliRunner().invoke(app, ["explain", *map(str, words)])


@pytest.fixture
def file(tmp_path):
    (tmp_path / "kernels.py").write_text(KERNELS)
    return tmp_path / "kernels.py"


def test_a_fence_on_every_target():
    lines = [line.split() for line in explain("fence", "acquire", "device").stdout.splitlines()]
    assert ["sm_75", "to", "sm_89", "fence.acq_rel.gpu"] in [line[:4] for line in lines]
    assert ["sm_90", "to", "sm_121", "fence.acquire.gpu", "Invalidates"] in [line[:5] for line in lines]
    assert ["buffer_inv", "sc1"] in [line[:2] for line in lines]


def test_words_in_any_order_as_json():
    (found,) = json.loads(
        explain("atomic_max", "uint64", "block", "shared", "relaxed", "-t", "sm_80", "--json").stdout
    )
    assert found["title"] == "atomic_max relaxed block shared uint64"
    assert found["rows"] == [
        {
            "targets": ["sm_80"],
            "instructions": ["atom.relaxed.cta.shared.max.u64"],
            "meaning": "Updates memory.",
        }
    ]


@pytest.mark.parametrize("name", FORMS)
def test_every_primitive_shows_its_instructions(name):
    explanation = explain_primitive(name, (), [target_named("sm_90"), target_named("gfx1201")])
    assert explanation.summary
    nvidia, amd = explanation.rows
    assert nvidia.instructions
    free_on_amd = "sync_lane", "lane_mask", "is_first_lane", "arrive_cluster", "peer_shared_array"
    assert bool(amd.instructions) == (name not in free_on_amd)


def test_a_target_that_lacks_an_operation_says_so_beside_the_others():
    (found,) = json.loads(
        explain("atomic_cas", "relaxed", "int64", "x2", "-t", "sm_80,sm_90", "--json").stdout
    )
    hopper, ampere = found["rows"]
    assert hopper["instructions"] == ["atom.relaxed.sys.global.cas.b128"]
    assert ampere["meaning"].startswith("A compile error: this target has no 128-bit atomic compare-and-swap")


def test_each_line_of_a_kernel(file):
    fence, store = json.loads(explain(file, *PUBLISH, "-t", "sm_90,gfx942", "--json").stdout)
    assert (fence["title"], store["title"]) == (f"{file}:7", f"{file}:8")
    assert [row["instructions"] for row in fence["rows"]] == [
        ["fence.release.gpu"],
        ["buffer_wbl2 sc1", "s_waitcnt vmcnt(0) lgkmcnt(0)"],
    ]
    assert "# [/not markup]" in explain(file, *PUBLISH, "-t", "sm_90").stdout
    assert "has no fence" in explain(file, "-k", "plain", "-a", "int32[1]").stdout


def test_a_kernels_whole_assembly(file):
    assert explain(file, *PUBLISH, "--target", "sm_90", "--assembly").stdout.startswith(".version 8.6\n")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["fense"], "there is no primitive 'fense'"),
        (["fence", "gpu"], "its scope is one of thread, warp, block"),
        (["fence", "acquire", "release"], "one order, and was given acquire and release"),
        (["atomic_store", "acquire"], 'a store cannot have order "acquire"'),
        (["atomic_add", "int8"], "there are no atomics on"),
        (["clock", "device"], "it has no choices"),
        (["fence", "--target", "gfx900"], "there is no GPU target 'gfx900'"),
        (["fence", "--assembly"], "go with a file"),
        (["missing.py"], "there is no file missing.py"),
        (["sum.cu"], "only Python kernels"),
    ],
)
def test_bad_input(words, message):
    result = explain(*words)
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr


def test_the_page_is_up_to_date():
    committed = Path(__file__).parents[2] / "docs/lowerings.md"
    assert committed.read_text() == page(), "run: python -m tests.targets.lowerings_page > docs/lowerings.md"
