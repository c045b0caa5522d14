"""`gpusync check`, `gpusync tune` and the pytest plugin."""

import json
import re
import shlex
import subprocess
import sys

import numpy as np
import pytest
from typer.testing import CliRunner

from gpusync import pytest_plugin
from gpusync.cli.array_specs import parse_value
from gpusync.cli.main import app
from tests.checker.support import HERE, saved, written

NO_ACQUIRE = HERE / "faults" / "last_block_no_acquire.py"
LAUNCH = ["--grid", "8", "--block", "32", *["--arg", "int32[64]"] * 3]
KERNELS = """
import sys
import numpy as np
import gpusync as gs

@gs.kernel
def fill(x, value):
    x[gs.global_id()] = value

@gs.kernel
def pick(x):
    x[0] = x[gs.global_id()]

x = np.zeros(4, np.int32)
"""


def gpusync(*words):
    return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)


def test_exit_statuses(tmp_path):
    assert gpusync("check", NO_ACQUIRE, "--kernel", "fixed", *LAUNCH).exit_code == 0
    broken = gpusync("check", NO_ACQUIRE, "--kernel", "broken", *LAUNCH)
    assert (broken.exit_code, broken.stdout.split(":")[0]) == (1, "error[race]")
    saved_report = json.loads((HERE / "saved" / "report-v1.json").read_bytes()) | {"findings": []}
    saved_report["launches"][0]["limit"] = "too many steps"
    (tmp_path / "report.json").write_text(json.dumps(saved_report))
    assert gpusync("check", tmp_path / "report.json").exit_code == 3


def test_a_saved_report_shows_again_and_becomes_sarif(tmp_path):
    words = "check", NO_ACQUIRE, "--kernel", "broken", *LAUNCH
    (tmp_path / "report.json").write_text(gpusync(*words, "--json").stdout)
    again = gpusync("check", tmp_path / "report.json", "--sarif", tmp_path / "out.sarif")
    assert (again.exit_code, again.stdout) == (1, gpusync(*words).stdout)
    assert json.loads((tmp_path / "out.sarif").read_text())["runs"][0]["results"]


def test_a_missing_argument_prints_a_command_that_runs(tmp_path):
    path = tmp_path / "it's $HOME.py"
    path.write_text(KERNELS + "pick[1, 1](x)\nassert x[0] == 7\n")
    result = gpusync("check", path, "--kernel", "fill", "--arg", "value=2")
    assert result.exit_code == 2
    assert "fill(x, value) needs --grid, --block, x." in result.stderr
    [command] = [line for line in result.stderr.splitlines() if line.startswith("  gpusync")]
    assert gpusync(*shlex.split(command)[1:]).exit_code == 0


def test_the_long_form_of_a_launch(tmp_path):
    body = """
        assert (gs.num_blocks(0), gs.num_blocks(1), gs.num_threads(2)) == (2, 3, 4)
        assert len(gs.dynamic_shared_array(gs.int32)) == 16 and data[1, 1] == 3 and flags == 0.5
    """
    launch = "--grid 2,3 --block 1x1x4 --shared-bytes 64 --cluster 2 --cooperative".split()
    values = "--arg out=true --arg int8[2,2]=range --arg float32:0.5".split()
    result = gpusync("check", written(tmp_path, body), *launch, *values)
    assert result.exit_code == 0, result.output


@pytest.mark.parametrize(
    ("words", "error"),
    [
        ("--kernel nothing", "it has broken, fixed"),
        ("--grid 1", "choose with --kernel"),
        ("", "launched no kernel"),
        ("--kernel fixed --arg size=1", "has no parameter size"),
        ("--kernel fixed -a 1 -a 1 -a 1 -a 1", "was given 4 arguments"),
        ("--kernel fixed --grid 0 --block 1 -a 1 -a 1 -a 1", "--grid takes one to three positive sizes"),
        ("--kernel fixed --grid 1 --block 1 -a 1 -a 1 -a gone.npy", "for out: .*No such file"),
        ("--kernel fixed --grid 1 --block 1 -a 1 -a 1 -a 1", r"last_block_no_acquire.py:\d+: error"),
        ("--kernel fixed --grid 1 --block 1 -a int[1] -a int[1] -a int[1] --target gfx1", "gfx1"),
        ("--kernel fixed --grid 1 --block 2048 -a int[1] -a int[1] -a int[1]", "1,?024"),
        ("--kernel fixed -D FIXED", "are for C"),
        ("--kernel fixed --grid 1 --block 1 -a 1 -a 1 -a 1", "a number, not an array"),
        ("--kernel fixed -arch=sm_80", "-arch. Did you mean --target"),
        ("--kernl fixed", "Did you mean --kernel"),
        *((flag, "Put a compiler's flags") for flag in ("-std=c++17", "--use_fast_math", "-keep")),
        ("-kfixed -asize=1 --arg -keep -- -", "are for C"),
    ],
)
def test_bad_input_exits_2_and_names_the_cause(words, error):
    result = gpusync("check", NO_ACQUIRE, *words.split())
    assert result.exit_code == 2
    assert re.search(error, result.stderr), result.stderr


TEMPLATE = "template <class T> __global__ void k(T* x) { *x = threadIdx.x; }\n"
PROGRAM = TEMPLATE + "int main() { k<int><<<1, 1>>>(0); }"


@pytest.mark.parametrize(
    ("words", "text", "advice"),
    [
        ("run k.py", "", "try `gpusync check k.py`"),
        ("check app", "", "try `gpusync run ./app`"),
        ("check k.cu", PROGRAM, "whole program: gpusync run k.cu"),
        ("check k.cu --kernel k", TEMPLATE, "as in --kernel 'k<float>'"),
        ("check k.cu --target gfx942", TEMPLATE, "compiled as HIP"),
        ("run k.cu 2", "", "`2` is neither a source nor a flag"),
        ("run k.cu -D N=1 --default-stream legacy -O2 k.txt", "", "`k.txt` is neither"),
    ],
)
def test_a_mistaken_command_says_what_to_type(tmp_path, monkeypatch, words, text, advice):
    monkeypatch.chdir(tmp_path)
    (tmp_path / words.split()[1]).write_text(text)
    result = gpusync(*words.split())
    assert result.exit_code == 2 and advice in result.stderr, result.stderr


def test_an_option_that_went_to_the_program_gets_a_note():
    late = gpusync("run", "true", "--strict").stderr
    assert "--strict went to the program" in late and "no finding, but the check is incomplete" in late
    assert "went to the program" not in gpusync("run", "true", "--", "--strict").stderr


def test_nullptr_is_a_null_pointer():
    assert parse_value("nullptr", np.random.default_rng(0)) is None


def test_a_script_runs_with_every_launch_checked(tmp_path):
    script = (
        "for _ in range(2):\n    fill[4, 1](x, int(sys.argv[2]))\n    pick[4, 1](x)\nprint(__name__, x[1:])"
    )
    result = gpusync("check", saved(tmp_path, KERNELS + script), "--json", "--", "--value", "7")
    report = json.loads(result.stdout)
    assert (result.exit_code, len(report["launches"])) == (1, 4)
    assert [finding["kernel"] for finding in report["findings"]] == ["pick"]
    assert "__main__ [7 7 7]" in result.stderr


@pytest.mark.parametrize(
    ("script", "status", "text"),
    [
        ("fill[4, 1](x, 1)\nsys.exit()", 0, "clean"),
        ("fill[4, 1](x, 1)\ntry: fill[4, 1](x, x)\nexcept Exception: pass", 2, "could not be checked"),
        ("fill[4, 1](x, 1)\nsys.exit(4)", 2, "exited with 4"),
        ("fill[4, 1](x, 1)\n1 / 0", 2, "ZeroDivisionError"),
        ("pick[4, 1](x)\n1 / 0", 1, "error[race]"),
        ("try:\n    fill[5, 1](x, 1)\nexcept Exception:\n    pass", 1, "error[bounds]"),
        ("def (", 2, "SyntaxError"),
    ],
)
def test_how_a_script_ends(tmp_path, script, status, text):
    result = gpusync("check", saved(tmp_path, KERNELS + script))
    assert result.exit_code == status
    assert text in result.output and "runpy" not in result.output


def test_tune_prints_only_the_diff_and_weighs_every_launch_of_a_script(tmp_path):
    body = """
        if flags[1] == gs.block_id():
            data[0] = 1
            gs.atomic_store(flags, 0, 1)
        elif gs.atomic_load(flags, 0) == 1:
            out[0] = data[flags[2]]
    """
    path = written(tmp_path, body)
    launch = "kernel[2, 1](np.zeros(2), np.array([0, 0, {}]), np.zeros(1))\n"
    source = path.read_text() + "import numpy as np\n"
    alone = gpusync("tune", saved(tmp_path, source + launch.format(1)))
    both = gpusync("tune", saved(tmp_path, source + launch.format(1) + launch.format(0)))
    assert (alone.exit_code, both.exit_code) == (0, 0)
    assert '"relaxed"' in alone.stdout and '"relaxed"' not in both.stdout and '"acquire"' in both.stdout
    assert all(line[0] in "+-@ " for line in both.stdout.splitlines())


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("int32[2, 2]", np.zeros((2, 2), np.int32)),
        ("float[2]=1.5e0", np.full(2, 1.5, np.float32)),
        ("uint8[3]=range(2, 3)", np.array([2, 5, 8], np.uint8)),
        ("int16[3]=random(4, 5)", np.full(3, 4, np.int16)),
        ("x.npy", np.arange(4, dtype=np.int32)),
        ("int32[2,2]=x.bin", np.arange(4, dtype=np.int32).reshape(2, 2)),
        ("uint32:0xff", np.uint32(255)),
        ("-5", -5),
        ("false", False),
    ],
)
def test_argument_values(tmp_path, monkeypatch, text, expected):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", np.arange(4, dtype=">i4"))
    np.arange(4, dtype=np.int32).tofile("x.bin")
    value = parse_value(text, np.random.default_rng(0))
    assert type(value) is type(expected)
    np.testing.assert_array_equal(value, expected, strict=True)


def test_a_tuple_holds_any_values():
    array, (number,), flag = parse_value(
        "(int8[1,2]=range(3, 1), (int64:7,), true)", np.random.default_rng(0)
    )
    assert (array.tolist(), number, flag) == ([[3, 4]], 7, True)


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("int33[4]", "no type int33"),
        ("int32[-1]", "not a shape"),
        ("int8[4]=300", "does not fit"),
        ("int32[4]=0.5", "not a value of int32"),
        ("int32[99999999999999]", "at most 4 GiB"),
        ("five", "The forms are"),
    ],
)
def test_bad_argument_values(text, error):
    with pytest.raises(ValueError, match=error):
        parse_value(text, np.random.default_rng(0))


def test_the_plugin_fails_the_tests_whose_launches_are_faulty(tmp_path):
    suite = """
import pytest
@pytest.fixture
def picked():
    pick[4, 1](x)
def test_clean():
    fill[4, 1](x, 3)
    assert x[3] == 3
def test_racy():
    pick[4, 1](x)
def test_swallowed():
    with pytest.raises(AssertionError):
        pick[4, 1](x)
def test_swallowed_and_skipped():
    test_swallowed()
    pytest.skip()
def test_fixture(picked):
    pass
@pytest.mark.gpusync_unchecked
def test_left_out():
    pick[4, 1](x)
"""
    (tmp_path / "test_suite.py").write_text(KERNELS + suite)
    command = [sys.executable, "-m", "pytest", "-p", "gpusync.pytest_plugin", "--disable-plugin-autoload"]
    command += ["-q", "--gpusync-sarif", "out.sarif"]  # Any of the plugin's options asks for the check.
    output = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    assert "3 failed, 2 passed, 1 error" in output, output
    assert "launches checked: 5; 1 finding" in output
    assert len(json.loads((tmp_path / "out.sarif").read_text())["runs"][0]["results"]) == 1


def test_the_plugin_loads_with_a_pluggy_that_lacks_new_style_wrappers():
    """Debian 12 has pluggy 1.0, and its pytest imports the plugin even if no check is asked for."""
    options = [getattr(each, "pytest_impl", None) for each in vars(pytest_plugin).values()]
    assert [each["wrapper"] for each in options if isinstance(each, dict)] == [False]
