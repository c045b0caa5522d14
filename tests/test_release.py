"""What worked with the last release still works: its manual's examples, and the files that it wrote and read.

The release comes from the repository's history, so these tests skip in a shallow clone.
"""

import io
import json
import os
import re
import runpy
import shlex
import subprocess
import sys
import tarfile

import pytest

import gpusync as gs
from tests import manual
from tests.support import needs_nvcc, slow

RELEASE = "b852157"
GIT = ["git", "-C", manual.ROOT]
pytestmark = [slow, needs_nvcc]

RACY = """
import numpy as np
import gpusync as gs

@gs.kernel
def racy(first, second, third):
    first[0] = gs.block_id()  # gpusync: allow race: any block will do
    second[0] = gs.block_id()
    third[0] += 1

if __name__ == "__main__":
    racy[2, 1](*np.zeros((3, 1), np.int32))
"""
FILL = '#include "value.h"\n__global__ void fill(int* x) { x[threadIdx.x] = VALUE + MORE + EXTRA; }\n'
PROJECT = """
[tool.gpusync]
waivers-version = 1

[[tool.gpusync.waivers]]
kind = "race"
file = "ra*.py"
line = 8
kernel = "rac*"
reason = "Reported upstream."

[[tool.gpusync.checks]]
file = "racy.py"
targets = ["sm_90", "gfx942"]

[[tool.gpusync.checks]]
file = "fill.cu"
kernel = "fill"
grid = 1
block = [32, 1]
cluster = 1
shared-bytes = 16
cooperative = false
resident = 1
seed = 3
schedules = 2
args = ["int32[32]"]
defines = ["MORE=1"]
includes = ["headers"]
flags = ["-DEXTRA=2"]
"""


def released_pages():
    listed = subprocess.run(
        [*GIT, "grep", "-lE", "^```(python|console)", RELEASE, "--", "*.md"], capture_output=True, text=True
    )
    return [line.partition(":")[2] for line in listed.stdout.splitlines()]


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    archive = subprocess.run([*GIT, "archive", RELEASE], capture_output=True)
    if archive.returncode:
        pytest.skip(f"needs the commit {RELEASE}")
    folder = tmp_path_factory.mktemp("release")
    tarfile.open(fileobj=io.BytesIO(archive.stdout)).extractall(folder, filter="data")
    return folder


def gpusync(*words, release=None):
    variables = {"PYTHONPATH": str(release / "src")} if release else {}
    command = [sys.executable, "-m", "gpusync", *words]
    return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)


def holds(new, old):
    """Whether a JSON value has all that the old one had. It may have more fields."""
    if isinstance(old, dict):
        return all(name in new and holds(new[name], value) for name, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == old


@pytest.mark.filterwarnings("ignore:.*Grid size")
@pytest.mark.parametrize("page", released_pages())
def test_the_examples_of_its_manual_run(page, release, tmp_path, monkeypatch):
    """A command must give the verdict that the page shows, but may word it differently."""
    blocks = manual.blocks(release / page)
    code = "".join(block.text for block in blocks if block.kind == "python")
    if re.search(r"""["']cuda\b""", code) and not any(device.is_gpu for device in gs.devices()):
        pytest.skip("needs a GPU")
    monkeypatch.chdir(tmp_path)
    names = {}
    for block in blocks:
        path = tmp_path / (block.file_name or f"line_{block.line}.py")
        path.write_text(block.text, encoding="utf-8")
        if block.kind == "python" and not block.file_name:
            names = runpy.run_path(str(path), names, run_name="example")
        elif block.kind == "console":
            for words, shown in re.findall(r"^\$ gpusync (.*)\n((?:(?!\$ ).*\n)*)", block.text, re.MULTILINE):
                done = gpusync(*shlex.split(words, comments=True))
                assert done.returncode == ("error[" in shown), done.stdout + done.stderr


def test_its_project_table_waivers_and_report_open_whole(release, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "headers").mkdir()
    files = {
        "pyproject.toml": PROJECT,
        "racy.py": RACY,
        "fill.cu": FILL,
        "headers/value.h": "#define VALUE 1",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    old, new = (json.loads(gpusync("check", "--json", release=each).stdout) for each in (release, None))
    for report in old, new:
        assert [finding["locations"][0]["line"] for finding in report["findings"]] == [9]
        assert {each["waiver"] for each in report["waived"]} == {"any block will do", "Reported upstream."}
        launches = [(launch["target"], launch["seed"]) for launch in report["launches"]]
        assert launches == [("sm_90", 0), ("gfx942", 0), ("sm_90", 3)]
    assert holds(json.loads(gs.Report.from_json(json.dumps(old)).to_json()), old)


def test_a_tuning_result_keeps_its_fields(release, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script, session = manual.blocks(release / "docs/tuning.md")[:2]
    (tmp_path / script.file_name).write_text(script.text)
    words = [*shlex.split(session.text.splitlines()[0])[2:], "--json"]
    old, new = (json.loads(gpusync(*words, release=each).stdout) for each in (release, None))
    assert holds(new, {name: old[name] for name in ("format", "version", "diff", "changes")})
    assert old.keys() <= new.keys() and old["verdicts"][0].keys() <= new["verdicts"][0].keys()
    assert holds(json.loads(gs.Report.from_json(json.dumps(old["report"])).to_json()), old["report"])
