"""Parameters, fields and array shapes, read from C++ as people really write it."""

import subprocess
import sys
from types import SimpleNamespace

import pytest

from gpusync.loading import names
from gpusync.loading.arguments.declarations import _tidy, _written, fields_of
from gpusync.loading.cpp.source import parse, read
from gpusync.loading.shapes import _layouts


def parameters(source, count, file="k.cu", line=1):
    module = SimpleNamespace(declared_at=lambda symbol: (file, line))
    written = _written(module, "k", count, source)
    return written and ", ".join(f"{_tidy(type_)} {name}".strip() for name, type_ in written)


@pytest.mark.parametrize(
    ("source", "count", "expected"),
    [
        (
            "__global__ void k(const float* __restrict__ a, unsigned, int n = 1) {}",
            3,
            "float* a, unsigned, int n",
        ),
        (
            "__global__ void __cluster_dims__(2) __launch_bounds__(N) k(int a[], int b[][4]) {}",
            2,
            "int* a, int* b",
        ),
        ("EXPORT KERNEL_API void k(float* RESTRICT a, const REAL b) {}", 2, "float* a, REAL b"),
        (
            "__global__ void k(int a, // first, really\n /* float x, */ P<int, 2> b) {}",
            2,
            "int a, P<int, 2> b",
        ),
        ("void k(int x);\nvoid f() { k<<<1, 1>>>(1); }\n__global__ void k(int a) {}", 1, "int a"),
        ("template <> __global__ void n::k<int>(int* out) {}", 1, "int* out"),
        ("__global__ void k(int a) { this is not C++ ] }", 1, "int a"),
        ("__global__ void k(PARAMETERS) {}", 2, None),
        ("__global__ void k(\n#if A\n int a,\n#else\n long a,\n#endif\n int b) {}", 3, None),
    ],
)
def test_a_kernels_parameters(source, count, expected):
    assert parameters(source, count) == expected


@pytest.mark.parametrize("ending", [b"\n", b"\r\n"])
def test_a_file_with_a_byte_order_mark_and_bytes_that_are_not_utf8(tmp_path, ending):
    path = tmp_path / "k.cu"
    text = (
        b"\xef\xbb\xbf#define N \\\n 4\n// caf\xe9 \xe4\xb8\xad\n__global__ void k(int* a, int \xcf\x80) {}\n"
    )
    path.write_bytes(text.replace(b"\n", ending))
    assert parameters(None, 2, str(path), 4) == "int* a, int \u03c0"
    assert read(str(path), None).macros == {"N": ["4"]}


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("struct S { const float *a, b; n::T c = 1; };", ["float*", "float", "n::T"]),
        ("struct S; struct __align__(16) S { int a; };", ["int"]),
        ("struct S {};", []),
        ("struct S { int a[2]; };", None),
        ("struct S { int a : 3; };", None),
        ("struct S { static constexpr int n = 1; int a; };", None),
        ("struct S { using T = int; T a; };", None),
        ("struct S : Base { int a; };", None),
    ],
)
def test_a_structs_fields(source, expected):
    assert fields_of("S", parse(source)) == expected


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("__shared__ __align__(16) volatile float other[3], tile[8][4];", [(4, (8, 4))]),
        ("#define N 3 // wide\nenum { PAD = 1 };\n__device__ int tile[M * 2][N + PAD];", [(4, (8, 4))]),
        ("constexpr int N = 4; void f() { __shared__ int tile[8][N]; int tile2[N]; }", [(4, (8, 4))]),
        ("template <int N = 4, int M = 8> void f() { __shared__ int tile[M][N]; }", [None]),
        ("#if A\n#define N 4\n#else\n#define N 8\n#endif\n__shared__ int tile[M][N];", [None]),
        ("__shared__ int* tile[16];", [None]),
        ("void f() { int tile[8][4]; }", []),
        ("__shared__ int tile[2][4];", []),
    ],
)
def test_the_layouts_that_an_array_of_128_bytes_may_have(source, expected):
    assert list(_layouts(SimpleNamespace(name="tile", size=128), parse(source))) == expected


def test_the_grammar_is_not_imported_until_cpp_is_read():
    code = "import sys, gpusync.checker.api, gpusync.loading.api; sys.exit('tree_sitter' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_template_is_named_even_if_its_symbol_is_too_long_to_demangle():
    symbol = "_ZN7cutlass13device_kernelI" + "N4cute1CILi1EEE" * 200 + "EEvv"
    assert names.identifier(symbol) == "device_kernel"
    assert names.matching("cute", [symbol]) == [symbol]
