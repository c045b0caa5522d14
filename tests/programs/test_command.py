"""`gpusync run` as a user types it. The .txt files were printed by an H100, with CUDA 13.0."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from gpusync.loading.compilers.nvcc import find_nvcc
from gpusync.programs.process.recipes import Recipe
from tests.support import slow


def run(*words, cwd=None, start=subprocess.run):
    command = [sys.executable, "-m", "gpusync", "run", *map(str, words)]
    paths, pipe = os.pathsep.join(map(os.path.abspath, sys.path)), subprocess.PIPE
    return start(
        command, stdout=pipe, stderr=pipe, text=True, cwd=cwd, env=os.environ | {"PYTHONPATH": paths}
    )


@pytest.mark.parametrize(
    "name, others",
    [
        ("calls", ["elsewhere.cu"]),
        pytest.param("calls", ["elsewhere.cu", "-rdc=true", "-G"], marks=slow),
        pytest.param("thrust", [], marks=slow),
        pytest.param("cub", [], marks=slow),
    ],
)
def test_a_program_is_clean_and_prints_what_an_h100_does(sources, name, others):
    done = run(f"{name}.cu", *others, cwd=sources)
    assert done.stdout == (sources / f"{name}.txt").read_text()
    if name == "thrust" and "release 13.0," in subprocess.check_output([find_nvcc(), "--version"], text=True):
        # That release's merge sort reads its partitions before it waits for the kernel that writes them.
        assert "error[race]: no wait for the previous kernel" in done.stderr and "1 finding" in done.stderr
    else:
        assert done.returncode == 0 and "clean: " in done.stderr, done.stderr


MAIN = """
#include <cstdio>
#include "size.h"
extern __device__ int counter;
__device__ void bump();
__global__ void both() { bump(); }
int main(int count, char** words) {
  cudaStream_t stream;
  cudaStreamCreate(&stream);
  both<<<1, SIZE>>>();
  cudaStreamSynchronize(0);
  both<<<1, 1, 0, stream>>>();
  int value = 0;
  cudaMemcpyFromSymbol(&value, counter, sizeof value);
  printf("%s %s %d\\n", words[1], words[2], value);
}
"""
PART = """
__device__ int counter = FIRST;
__device__ void bump() { counter++; }
"""


def test_sources_flags_arguments_and_a_changed_header(sources, tmp_path):
    folder = tmp_path / "a $(folder), really"
    folder.mkdir()
    for name, text in {"main.cu": MAIN, "part.cu": PART, "size.h": "#define SIZE 1"}.items():
        (folder / name).write_text(text)
    words = [
        folder / "main.cu",
        folder / "part.cu",
        "-rdc=true",
        "-D",
        "FIRST=40",
        "-arch=sm_80",
        "-o",
        "app",
    ]

    # With per-thread default streams, the copy does not wait for the other stream.
    done = run(*words, "--default-stream", "per-thread", "--json", "--", "--json", "a b", cwd=tmp_path)
    report = json.loads(done.stdout)
    assert done.returncode == 1 and "--json a b 42\n" in done.stderr
    assert report["launches"][0]["target"] == "sm_80"
    assert [each["message"] for each in report["findings"]] == [
        "no event or sync between the write by kernel `both` and a read by a copy of `counter`"
    ]

    (folder / "size.h").write_text("#define SIZE 2")
    done = run(*words, "--default-stream", "per-thread", "--", "x", "y", cwd=tmp_path)
    assert "part.cu:3" in done.stderr and "thread 1" in done.stderr
    assert not (tmp_path / "app").exists()


def test_sigterm_gives_the_findings_so_far_and_ends_the_program(sources):
    process = run(sources / "faults.cu", "--", "sleeps", start=subprocess.Popen)
    assert "asleep\n" in process.stderr
    process.terminate()
    _, errors = process.communicate(timeout=30)  # The pipes stay open for as long as the program lives.
    assert process.returncode == 1 and "error[race]" in errors and "interrupted" in errors


def test_a_program_that_does_not_compile_is_bad_input(sources, tmp_path):
    (tmp_path / "bad.cu").write_text("int main() { return missing; }")
    done = run(tmp_path / "bad.cu")
    assert done.returncode == 2 and 'bad.cu(1): error: identifier "missing"' in done.stderr


def test_a_command_line_for_nvcc_is_taken_apart():
    here = str(Path(__file__).parent / "sources" / "calls.cu")
    gencode = ["-gencode", "arch=compute_80,code=sm_80", "-gencode=arch=compute_90a,code=sm_90a"]
    recipe = Recipe.parse(
        [*gencode, "-include", "x.cu", here, "-lcudart", "-lm", "-Xcompiler", "-c", "-DF=a.c"]
    )
    flags = ("-include", "x.cu", "-lm", "-Xcompiler", "-c", "-DF=a.c")
    assert recipe == Recipe((Path(here),), (), flags, "sm_90a")


@pytest.mark.parametrize(
    "words, complaint",
    [(["-O2"], "give the program's sources"), (["no.cu"], "no file"), (["-c"], "-c cannot")],
)
def test_a_bad_command_line_is_refused(words, complaint):
    with pytest.raises(ValueError, match=complaint):
        Recipe.parse(words)
