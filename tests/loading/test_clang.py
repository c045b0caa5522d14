"""The toolchain for HIP C++."""

import sys
from pathlib import Path

import pytest
from llvmlite import binding as llvm

from gpusync.ir.source import CompileError
from gpusync.loading.compilers import clang
from gpusync.loading.compilers.builds import including
from gpusync.loading.compilers.clang import HipBuild

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="HIP's headers come in a wheel for Linux")

TWO_STORES = """
#include <hip/hip_runtime.h>
template <int N> __global__ void twice(int* out) { *out = 1; *out = N + VALUE; }
"""


def text_of(build, source, **options):
    return str(llvm.parse_bitcode(build.bitcode(source, "the test", **options)[0]))


def test_only_the_optimised_build_drops_a_store():
    build = HipBuild(defines=("VALUE=2",))
    plain, optimised = (
        text_of(build, TWO_STORES, instances=["twice<40>"], optimised=o) for o in (False, True)
    )
    assert "store i32 1," in plain and "store i32 1," not in optimised
    assert "store i32 42," in plain and "store i32 42," in optimised
    assert "@gpusync_instance_0 = " in plain and "%out" in plain and "!DILocation(line: 3" in plain


def test_odd_names_stay_text_and_a_changed_header_is_compiled_again(tmp_path):
    folder = tmp_path / "a $b, #c;`d`"
    folder.mkdir()
    (source := folder / "@k e.cpp").write_text(
        "#include <value.h>\n__device__ int x = VALUE + sizeof(TEXT);\n"
    )
    build = HipBuild("gfx1100", ('TEXT="$(a), b"',), (folder,), ("--offload-arch=gfx90a:xnack+", "-O3", "-g"))
    for value in (100, 200):
        (folder / "value.h").write_text(f"#define VALUE {value}\n")
        code, inputs = build.bitcode(including(source), source)
        assert f"global i32 {value + 8}" in str(llvm.parse_bitcode(code))
        files = list(map(Path, inputs.files))
        assert {source, folder / "value.h"} <= set(files) and all(file.is_file() for file in files)


def test_an_error_is_in_clangs_words_at_the_users_line(tmp_path):
    (source := tmp_path / "k.hip").write_text("\n__device__ int x = missing;\n")
    with pytest.raises(CompileError, match=r"k\.hip:\n\S+k\.hip:2:20: error: use of undeclared identifier"):
        HipBuild().bitcode(including(source), source)


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (HipBuild("sm_90"), "needs one of the AMD targets gfx90a"),
        (HipBuild("gfx1100", flags=("-mwavefrontsize64",)), "has waves of 32 lanes"),
    ],
)
def test_a_gpu_that_is_not_modelled_is_refused(build, words):
    with pytest.raises(ValueError, match=words):
        build.bitcode("", "the test")


def test_a_missing_toolchain_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setenv("ROCM_PATH", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("HIP_CLANG_PATH", raising=False)
    with pytest.raises(CompileError, match=r"(?s)was not found.*apt install clang-22"):
        clang.find_clang()
    (tmp_path / "clang").write_text("#!/bin/sh\necho /usr/lib/clang/14.0.6\n")
    (tmp_path / "clang").chmod(0o755)
    with pytest.raises(CompileError, match=r"(?s)clang is release 14.*apt install clang-22"):
        clang.find_clang()
    monkeypatch.setitem(sys.modules, "triton", None)
    with pytest.raises(
        CompileError, match=r"(?s)headers, which were not found.*pip install 'gpusync\[hip\]'"
    ):
        clang.find_headers()
