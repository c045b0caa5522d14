"""The statements around a line of C++, and where a new one may go."""

import pytest

from gpusync.checker.fixes.statements import Form, cursors_around
from gpusync.ir.source import Span

CPP = """\
namespace n { struct S { int a[2] = {1, 2}; };
#define BRACE {
template <class T> __global__ void k(T* x) {
  /* } */ const char* s = "};";
  if (x[0])
    x[1] = 1;
  else {
    do {
      x[2] = f(1,
               2);
    } while (x[3]);
  }
  x[4] = 1; x[5] = 2;
  return;
} }
"""


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (4, [(4, 4, Form.SIMPLE, True)]),
        (6, [(6, 6, Form.SIMPLE, False), (5, 12, Form.BRANCH, True)]),
        (10, [(9, 10, Form.SIMPLE, True), (8, 11, Form.LOOP, True), (5, 12, Form.BRANCH, True)]),
        (13, [(13, 13, Form.SIMPLE, False)]),
        (14, [(14, 14, Form.RETURN, True)]),
    ],
)
def test_the_statements_around_a_line_of_cpp(tmp_path, line, expected):
    path = tmp_path / "k.cu"
    path.write_text(CPP)
    statements = [cursor.statement for cursor in cursors_around(Span(str(path), line))]
    assert [(each.first, each.last, each.form, each.alone) for each in statements] == expected


def test_no_statement_goes_into_a_comment(tmp_path):
    path = tmp_path / "k.cu"
    path.write_text("void k() {\n  a(); /* one\n  two */\n  b();\n  /* three\n  four */ c();\n}\n")
    alone = [cursors_around(Span(str(path), line))[0].statement.alone for line in (2, 4, 6)]
    assert alone == [False, True, False]


def around_marker(folder, text):
    """For the line with `HERE`: each statement's first word and form, with a `!` if it is not alone."""
    path = folder / "k.cu"
    path.write_bytes(text.encode("latin-1"))
    lines = text.split("\n")
    number = next(number for number, line in enumerate(lines, 1) if "HERE" in line)
    statements = (cursor.statement for cursor in cursors_around(Span(str(path), number)))
    return [
        f"{lines[each.first - 1].split()[0]} {each.form.name}{'!' * (not each.alone)}" for each in statements
    ]


# fmt: off
BODIES = [
    ("for (;;)\n#pragma unroll\nfor (;;) {\nHERE = 1;\n}", ["HERE SIMPLE", "for LOOP!", "for LOOP"]),
    ("UNROLL(4)\nfor (;;) {\nHERE = 1;\n}", ["HERE SIMPLE", "UNROLL(4) LOOP"]),
    ("FOR_EACH(i, 0, n) {\nHERE = 1;\n}", ["HERE SIMPLE"]),
    ("FOR_EACH(i)\nHERE = 1;", ["FOR_EACH(i) SIMPLE"]),
    ("NV_IF_TARGET(NV_IS_DEVICE, (\nHERE = 1;\n));", ["NV_IF_TARGET(NV_IS_DEVICE, SIMPLE"]),
    ("HERE = 1;\nCHECK(f())", ["HERE SIMPLE"]),
    ("switch (a) {\ncase 1:\nHERE = 1;\nbreak;\n}", ["HERE SIMPLE", "switch BRANCH"]),
    ("switch (a) {\ncase 1: HERE = 1;\n}", ["case SIMPLE!", "switch BRANCH"]),
    ("if (a) [[likely]] {\nHERE = 1;\n}", ["HERE SIMPLE", "if BRANCH!", "if BRANCH"]),
    ("try {\nf();\n} catch (...) {\nHERE = 1;\n}", ["HERE SIMPLE", "try BRANCH"]),
    ("if ((a < n) and (b = c[i]) > 0)\nx = 1;\nok = (a) or not (b) and (c);\nHERE = 1;", ["HERE SIMPLE"]),
    ("HERE = int{sizeof(T)} * 8;", ["HERE SIMPLE"]),
    ("k<<<1, 2, 0, s>>>(a,\nHERE);", ["k<<<1, SIMPLE"]),
    ('asm volatile("{ ld." SCOPE ".b32 %0, [%1];"\n: "=r"(HERE) : "l"(p));', ["asm SIMPLE"]),
    ('s = R"x(\n}; /* )" \n)x"; // caf\xe9\nHERE = 1\'000 + \'}\';', ["HERE SIMPLE"]),
    ("__shared__ __align__(16) float s[4];\nHERE = 1;", ["HERE SIMPLE"]),
    ("auto f = [=] __device__ (int i) {\nHERE = 1;\n};", ["HERE SIMPLE"]),
    ("auto f = [&] { HERE = 1; };", ["auto SIMPLE!"]),
    ("each([&] {\nHERE = 1;\n});", ["HERE SIMPLE"]),
    ("for (;;) {\nlaunch([=] __device__ (int i) { HERE = 1; });\n}", ["launch([=] SIMPLE!"]),
    ("for (;;) {\nlaunch(n, DEVICE_LAMBDA(int i) {\nHERE = 1;\n});\n}", ["HERE SIMPLE"]),
    ("each(HERE, [&] {\nx = 1;\n});", ["each(HERE, SIMPLE"]),
    ("#if A\nf();\n#else\nHERE = 1;\n#endif", ["HERE SIMPLE"]),
    ("#if A\nwhile (a) {\n#else\nwhile (b) {\n#endif\nHERE = 1;\n}", ["HERE SIMPLE", "while LOOP!"]),
    ("#if A\nwhile (a) {\n#else\nwhile (b) {\n#endif\n}\nHERE = 1;", ["HERE SIMPLE"]),
    ("#if A\nif (a)\n#endif\nHERE = 1;", ["HERE SIMPLE!", "if BRANCH!"]),
    ("HERE = 1; // goes on \\\nx = 2;", ["HERE SIMPLE!"]),
    # A macro in lower case hides a loop from the grammar, so no statement of the function can be trusted.
    ("for_each(i, 0, n)\nHERE = 1;", []),
    ("x = 1;\nHERE = 1;\nnot C++ at all ]", []),
]
# fmt: on


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize(("body", "expected"), BODIES)
def test_the_statements_of_real_cuda(tmp_path, body, expected, ending):
    text = f"__global__ void k() {{\n{body}\n}}\n"
    assert around_marker(tmp_path, text.replace("\n", ending)) == expected


@pytest.mark.parametrize(
    "head",
    [
        "KERNEL(__cluster_dims__(2) name)",
        "\xef\xbb\xbf#define OPEN {\nvoid CUDART_CB callback(void*)",
        "BEGIN_NAMESPACE\ntemplate <int N>\n_CCCL_DEVICE _CCCL_FORCEINLINE T f(T (&items)[N])",
        "_CCCL_DEVICE _CCCL_FORCEINLINE Agent(int a)\n: a(a), b(a ? 0 : 1)",
        "void broken() { not C++ at all ] }\nvoid k()",
    ],
)
def test_an_unusual_head_does_not_hide_a_functions_body(tmp_path, head):
    text = f"{head} {{\nfor (int i = 0; i < N; i++) {{\nHERE = 1;\n}}\n}}\n"
    assert around_marker(tmp_path, text) == ["HERE SIMPLE", "for LOOP"]
