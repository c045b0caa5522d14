"""CUDA C++ files: finding kernels, passing arguments, and reaching variables."""

import ctypes
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import gpusync as gs
from gpusync.cli.array_specs import parse_value
from gpusync.loading.example_arguments import example

KERNELS = Path(__file__).with_name("kernels.cu")


@pytest.fixture(scope="module")
def module():
    return gs.load(KERNELS, defines={"SCALE": 7})


def test_kernels_are_found_by_any_part_of_their_names(module):
    assert sorted(module.kernels) == ["app::work", "fill(float*, float)", "fill(int*, int)", "numbers"]
    assert {module[name].name for name in ("work", "app::work", "wor", "work(app::Job")} == {"app::work"}
    assert str(module["fill(float"].entry) == "fill(float* x, float value)"
    with pytest.raises(KeyError, match=r"could be any of these kernels.*\n  fill\(.*\n  fill\("):
        module["fill"]
    with pytest.raises(KeyError, match=r"(?s)has no kernel weigh\. It has:.*numbers.*Name a template"):
        module["weigh"]


@pytest.mark.usefixtures("ptx_device")
def test_numbers_are_converted_to_their_parameters(module, run):
    out = np.zeros(6)
    run(module["numbers"], 1, 1, out, -3, np.int64(2**32 - 1), 2**40, 2, 0.5, True)
    assert out.tolist() == [-3, 2**32 - 1, 2**40, 2, 0.5, 1]


@pytest.mark.usefixtures("ptx_device")
@pytest.mark.parametrize(
    "fields",
    [(0.5, (1, 3), 4.0, True), (np.float64(0.5), (np.int32(1), np.int64(3)), np.float32(4), np.bool(True))],
)
def test_a_struct_is_a_tuple_that_may_hold_arrays(module, run, fields):
    out, count = np.zeros(4, np.float32), np.zeros(1, np.int32)
    run(module["work"], 1, 1, (out, *fields), count)
    assert out.tolist() == [0, -4.5, -5, 0]
    assert count[0] == 7


def test_the_checker_names_and_returns_a_structs_arrays(module):
    out, count = np.zeros(2, np.float32), np.zeros(1, np.int32)
    report = gs.check(module["work"][1, 1], job=(out, 1.0, (0, 2), 0.5, False), count=count)
    assert report.ok
    assert report.outputs[0][0].tolist() == [0.5, 1.5]
    assert "job[0]" in str(gs.check(module["work"][1, 1], (out, 1.0, (0, 3), 0.5, False), count))


class Job(ctypes.Structure):
    _fields_ = (
        ("out", ctypes.c_void_p),
        ("gain", ctypes.c_double),
        ("range", ctypes.c_int64 * 2),
        ("bias", ctypes.c_float),
        ("negate", ctypes.c_bool),
    )


def test_a_ctypes_structure(module):
    count = np.zeros(1, np.int32)
    module["work"][1, 1](Job(), count)
    assert count[0] == 7
    with pytest.raises(gs.LaunchError, match=r"'job\.out' of app::work is a bare address"):
        gs.check(module["work"][1, 1], Job(out=count.ctypes.data), count)


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        (
            "fill(int",
            (np.zeros(1, np.int32),),
            r"fill\(int\* x, int value\) takes 2, and was given 1 argument",
        ),
        ("fill(int", (np.zeros(1), 1), "points to int32, and this array holds float64"),
        ("fill(int", (np.zeros(1, np.int32), 0.5), "0.5 cannot be passed as `int value`"),
        ("fill(int", (np.zeros(1, np.int32), 2**32), "does not fit in 32 bits"),
        ("fill(int", (np.zeros(1, np.int32), np.zeros(1)), "an array cannot be passed as `int value`"),
        ("fill(int", ([1], 1), "a list is no array"),
        ("work", ((None, 1.0), None), "do not add up to the 40 bytes"),
    ],
)
def test_bad_arguments(module, name, arguments, message):
    with pytest.raises((TypeError, gs.LaunchError), match=message):
        module[name][1, 1](*arguments)


def test_a_template_in_a_namespace_needs_its_whole_name():
    with pytest.raises(KeyError, match=r"no template weigh outside a namespace.* as in app::weigh<int, 2>"):
        gs.load(KERNELS)["weigh<int, 2>"]


def test_templates_share_the_modules_variables(run, ptx_device):
    module = gs.load(KERNELS)
    module.write("weight", np.float32(0.5))
    halves = module["app::weigh<half,2>"]
    out = np.zeros(4, np.float16)
    run(halves, 1, 4, np.arange(4, dtype=np.float16), out)
    assert out.tolist() == [0, 1, 2, 3]
    ints, more = module["app::weigh<int, 2 * 3>"], np.zeros(3, np.int32)
    run(ints, 1, 3, np.arange(3, dtype=np.int32), more)
    run(halves, 1, 4, out, out)
    assert more.tolist() == [0, 3, 6]
    assert module.read("calls", np.int32).tolist() == [10, 20 + 4 + 3 + 4]
    with pytest.raises(gs.LaunchError, match="launch bounds of 64 threads"):
        run(ints, 1, 65, more, more)
    with pytest.raises(ValueError, match="has 4 bytes, and this float64 value has 8"):
        module.write("weight", np.float64(1))


def test_ptx_as_text_and_as_a_file(module, tmp_path):
    saved = tmp_path / "saved.ptx"
    saved.write_text(module.ptx, encoding="utf-8-sig", newline="\r\n")
    for loaded in (gs.loads(module.ptx), gs.load(saved)):
        x = np.zeros(1, np.int32)
        loaded["fill(int"][1, 1](x, value=5)
        assert x[0] == 5


def test_names_and_defines_stay_text(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder = tmp_path / "a b,`touch ran`$(touch ran) é"
    folder.mkdir()
    (folder / "pair.h").write_text("template <int A, int B> struct Pair { static const int sum = A + B; };")
    source = "#include <pair.h>\n__global__ void k(int* x) { x[0] = P::sum; x[1] = sizeof(TEXT); } // café"
    (folder / "k's.cu").write_text(source, encoding="cp1252", newline="\r\n")
    text = "$(touch ran) \\n"
    module = gs.load(folder / "k's.cu", defines=["P=Pair<1,2>", f'TEXT="{text}"'], includes=[folder])
    x = np.zeros(2, np.int32)
    module["k"][1, 1](x)
    assert x.tolist() == [3, len(text)]
    assert not list(tmp_path.rglob("ran"))


def test_the_temporary_folder_may_have_a_space(tmp_path, monkeypatch):
    folder = tmp_path / "café noir"
    folder.mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(folder))
    (folder / "k.cu").write_text("__global__ void k(int* x) { x[0] = N; }")
    x = np.zeros(1, np.int32)
    gs.load(folder / "k.cu", defines=["N=3"])["k"][1, 1](x)
    assert x[0] == 3


def test_nvccs_own_errors(tmp_path):
    path = tmp_path / "broken.cu"
    path.write_text("\n__global__ void k() { missing(); }\n")
    with pytest.raises(gs.CompileError, match=r'broken\.cu\(2\): error: identifier "missing" is undefined'):
        gs.load(path)
    with pytest.raises(FileNotFoundError):
        gs.load(tmp_path / "absent.cu")


def test_a_kernels_name_in_place_of_the_defines_is_explained(tmp_path):
    path = tmp_path / "named.cu"
    path.write_text("__global__ void fill() {}\n")
    with pytest.raises(gs.CompileError, match=r'taken for `defines`.*gs\.load\(path\)\["fill"\]'):
        gs.load(path, "fill")


def test_missing_arguments_print_a_command_that_works():
    def gpusync(*words):
        return subprocess.run(
            [sys.executable, "-m", "gpusync", *words], capture_output=True, text=True, check=False
        )

    refused = gpusync("check", str(KERNELS), "--kernel", "fill(float")
    assert refused.returncode == 2
    assert "fill(float* x, float value) needs --grid, --block, x, value" in refused.stderr
    command = next(line for line in refused.stderr.splitlines() if line.startswith("  gpusync check"))
    racing = gpusync(*shlex.split(command)[1:])
    assert racing.returncode == 1
    assert "`x[0]`" in racing.stdout


def test_the_command_to_edit_spells_out_a_structs_fields(module):
    entry = module["work"].entry
    text = example(entry, entry.parameters[0])
    assert text == "(float32[1024],float64:1.0,(1024,int64:1024),1.0,bool:1)"
    job = parse_value(text, np.random.default_rng(0))
    assert gs.check(module["work"][1, 1], job, np.zeros(1, np.int32)).ok


FIELDS = """
struct Mixed { float scale; int count; double shift; };
__global__ void read_fields(Mixed m, double* out) { out[0] = m.scale, out[1] = m.count, out[2] = m.shift; }
struct Indexed { long long step; double* out; };
__global__ void read_by_index(const __grid_constant__ Indexed s, int at) { *s.out = ((long long*)&s)[at]; }
"""


@pytest.fixture(scope="module")
def structs(tmp_path_factory):
    path = tmp_path_factory.mktemp("fields") / "fields.cu"
    path.write_text(FIELDS)
    return gs.load(path)


def test_an_integer_is_converted_for_a_field_that_is_read_as_a_float(structs):
    out = np.zeros(3)
    structs["read_fields"][1, 1]((2, 3, -4), out)
    assert out.tolist() == [2, 3, -4]


def test_an_integer_too_large_for_its_field_is_refused(module):
    out, count = np.zeros(1, np.float32), np.zeros(1, np.int32)
    with pytest.raises(gs.LaunchError, match="does not fit in 32 bits"):
        module["work"][1, 1]((out, 1.0, (2**40, 0), 0.5, False), count)


def test_a_negative_integer_fills_a_field_of_unknown_width(structs):
    out = np.zeros(1)
    structs["read_by_index"][1, 1]((-5, out), 0)
    assert out[0] == -5


def test_a_cupy_kernel_in_a_folder_whose_name_is_no_c_string(tmp_path, monkeypatch):
    (folder := tmp_path / 'a"b\\x').mkdir()
    monkeypatch.chdir(folder)
    code = 'extern "C" __global__ void clash(int* out) { *out = blockIdx.x; }'
    raw = type("RawKernel", (), {"__module__": "cupy", "code": code, "name": "clash", "options": ()})
    (finding,) = gs.check(gs.load(raw())[2, 1], np.zeros(1, np.int32)).findings
    assert finding.locations[0].text == code
