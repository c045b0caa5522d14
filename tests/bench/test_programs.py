"""The benchmark of whole commands, with made-up tools in place of nvcc and compute-sanitizer."""

import math
import os
from types import SimpleNamespace

import pytest

import gpusync as gs
from benchmarks import BENCHMARKS, commands, programs, stopwatch
from gpusync.bench import runner
from gpusync.bench.suite import Absent, Failed, Setting, Suite
from tests.support import slow

H100 = SimpleNamespace(name="cuda:0", target=SimpleNamespace(name="sm_90"), description="H100")
BANNER = "========= COMPUTE-SANITIZER"
NO_HAZARDS = "========= RACECHECK SUMMARY: 0 hazards displayed (0 errors, 0 warnings)"
A_WARNING = "========= RACECHECK SUMMARY: 1 hazard displayed (0 errors, 1 warning)"
NO_ERRORS = "========= ERROR SUMMARY: 0 errors"


def case(label):
    return (programs.PROGRAMS.index((programs.TUNED | programs.UNTUNED)[label]),)


SMALL, LARGE = case("tiled product, 256²"), case("tiled product, 1,024²")


@pytest.fixture
def tools(tmp_path, monkeypatch):
    """Installs a sanitizer that prints these lines, and gives the file in which the tools log their calls."""
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")

    def install(*lines, status=0):
        (tmp_path / "output").write_text("\n".join([BANNER, *lines, ""]))
        bodies = {
            "nvcc": 'for last; do :; done; touch "$last"',
            "compute-sanitizer": f'cat "{tmp_path}/output"; exit {status}',
        }
        for name, body in bodies.items():
            (tmp_path / name).write_text(f'#!/bin/sh\necho {name} "$@" >> "{tmp_path}/log"\n{body}\n')
            (tmp_path / name).chmod(0o755)
        return tmp_path / "log"

    return install


@pytest.fixture
def setting(tmp_path):
    return Setting(H100, tmp_path)


def test_a_program_is_built_once_and_timed_under_each_tool(tools, setting):
    for name, summary in (("racecheck", NO_HAZARDS), ("memcheck", NO_ERRORS)):
        log = tools("67.8329", summary)
        programs.Sanitizer(name).build(setting)
        assert programs.Sanitizer(name).time(setting, [SMALL])[0] > 0
    built, *runs = log.read_text().splitlines()
    program = setting.scratch / "checked_programs"
    assert built == f"nvcc -arch=sm_90 -lineinfo {BENCHMARKS}/checked_programs.cu -o {program}"
    assert runs == [
        f"compute-sanitizer --tool {name} --error-exitcode 1 {program} matmul 256"
        for name in ("racecheck", "memcheck")
        for _ in range(1 + stopwatch.SAMPLES)
    ]


def test_a_slow_row_is_timed_once(tools, setting, monkeypatch):
    monkeypatch.setattr(stopwatch, "ENOUGH_SECONDS", 1e-9)
    log = tools(NO_HAZARDS)
    programs.Sanitizer("racecheck").time(setting, [case("attention"), case("single-pass scan")])
    assert log.read_text().count("/scan\n") == 2  # nvcc wrote it, and the sanitizer ran it.


@pytest.mark.parametrize(
    ("lines", "status", "why"),
    [
        (("67.84", NO_HAZARDS), 0, "printed '67.84', not 67.8328"),
        ((NO_HAZARDS,), 0, "printed '', not 67.8328"),
        (("67.8328", A_WARNING), 0, "no clean verdict: .* 1 hazard"),
        (("67.8328",), 0, "no summary"),
        (("========= Error: Device not supported", NO_HAZARDS), 1, "Device not supported"),
    ],
)
def test_a_wrong_value_or_verdict_gets_no_time(tools, setting, lines, status, why):
    tools(*lines, status=status)
    with pytest.raises(Failed, match=why) as raised:
        programs.Sanitizer("racecheck").time(setting, [SMALL])
    assert math.isnan(raised.value.seconds[0])


def test_a_row_that_fails_leaves_the_others_their_times(tools):
    tools("67.8328", NO_HAZARDS)
    suite = Suite(
        "two", "", lambda device: {"small": SMALL, "large": LARGE}, (programs.Sanitizer("racecheck"),)
    )
    (result,) = runner.run([suite], H100)
    assert (list(result.seconds["small"]), result.seconds["large"]) == (["racecheck"], {})
    assert result.failed == {"racecheck": "checked_programs.cu matmul 1024: printed '67.8328', not 257.178"}


def test_the_sanitizer_leaves_out_what_its_gpu_cannot_run(tools, setting):
    log = tools(NO_HAZARDS)
    a100 = setting._replace(device=SimpleNamespace(name="cuda:0", target=SimpleNamespace(name="sm_80")))
    racecheck = programs.Sanitizer("racecheck")
    assert all(map(math.isnan, racecheck.time(a100, [case("Hopper GEMM"), case("k-means in HIP")])))
    assert racecheck.time(setting, [case("Hopper GEMM")])[0] > 0
    assert "nvcc -O2 -gencode arch=compute_90a,code=sm_90a -lineinfo " in log.read_text()
    with pytest.raises(Absent, match="needs an NVIDIA GPU"):
        racecheck.build(setting._replace(device=gs.devices()[-1]))


@slow
@pytest.mark.parametrize("label", [*programs.TUNED, *programs.UNTUNED])
def test_each_program_is_clean_and_right(label, setting, monkeypatch):
    monkeypatch.setattr(stopwatch, "SAMPLES", 1)
    if math.isnan(programs.Checker().time(setting, [case(label)])[0]):
        pytest.skip("needs clang, or torch and Triton")


@slow
@pytest.mark.parametrize("index", range(len(commands.COMMANDS)), ids=commands.COMMANDS)
@pytest.mark.parametrize("is_faulty", [False, True])
def test_each_command_gives_the_verdict_that_is_timed(index, is_faulty, setting, monkeypatch):
    monkeypatch.setattr(stopwatch, "SAMPLES", 1)
    if math.isnan(commands.Column("", 1024, is_faulty=is_faulty).time(setting, [(index,)])[0]):
        pytest.skip("needs clang, nvcc or a Python package")
