"""Spans lead from an instruction, through the library code that was inlined or called, to the user's line."""

import pytest

from gpusync.frontends.ptx.module import PtxModule
from gpusync.ir.ops import Op
from tests.ptx.support import line_of, module_text

FILES = """.file 1 "/home/ada/sum.cu"
.file 2 "/opt/cuda/bin/../targets/x86_64-linux/include/device_atomic_functions.hpp"
.file 3 "/venv/lib/python3.12/site-packages/triton/language/standard.py"
"""


def fence_spans(body, before=""):
    program = PtxModule(module_text(body, before), "sum.ptx").program("k")
    return [instruction.span for instruction in program.instructions() if instruction.op is Op.FENCE]


def lines(span):
    return [(each.line, each.library) for each in span.stack()]


def test_with_no_line_information_the_span_is_the_ptx_line():
    body = "/* two\nlines */ membar.gl;"
    [span] = fence_spans(body)
    assert (span.file, span.line, span.library) == ("sum.ptx", line_of(module_text(body), "membar"), False)


def test_inlined_code_has_its_calls_as_callers():
    [span] = fence_spans(
        """.loc 1 10 5
        .loc 2 70 3, function_name $L1, inlined_at 1 10 5
        .loc 2 90 3, function_name $L2, inlined_at 2 70 3
        membar.gl;""",
        FILES,
    )
    assert lines(span) == [(90, True), (70, True), (10, False)]
    assert (span.user.file, span.user.column) == ("/home/ada/sum.cu", 4)


def test_library_code_with_no_call_given_belongs_to_the_users_last_line():
    [span] = fence_spans(".loc 1 10 5\n.loc 2 70 3\n.loc 2 90 3\nmembar.gl;", FILES)
    assert lines(span) == [(90, True), (10, False)]


def test_hoisted_code_gets_the_line_that_follows():
    [span] = fence_spans(".loc 1 10 5\n.loc 1 0 5\nmembar.gl;\n.loc 1 20 5\nret;\n.loc 1 30 5\n", FILES)
    assert span.line == 20


def test_triton_gives_the_calls_in_a_comment():
    [span] = fence_spans(
        ".loc 3 170 27 // standard.py:170:27 @[ standard.py:191:40 @[ sum.cu:9:24 ] ]\nmembar.gl;", FILES
    )
    assert lines(span) == [(170, True), (191, True), (9, False)]


def test_the_lines_of_inline_assembly_are_not_lines_of_the_source():
    assembly = ".loc 1 10 5\nmembar.gl;\n.loc 1 11 5 // sum.cu:11:5\nmembar.gl;"
    body = f".loc 1 10 5\n// begin inline asm\n{assembly}\n// end inline asm\n.loc 1 12 5\nmembar.gl;"
    assert [span.line for span in fence_spans(body, FILES)] == [10, 10, 12]


def test_a_library_function_is_told_apart_by_the_users_call():
    before = FILES + ".func inner() { membar.gl; }\n.func outer() {\n.loc 2 70 3\ncall inner; }"
    spans = fence_spans(".loc 1 10 5\ncall outer;\n.loc 1 11 5\ncall outer;", before)
    assert sorted(span.user.line for span in spans) == [10, 11]


@pytest.mark.parametrize(
    ("path", "library"),
    [
        ("/usr/local/cuda-13.0/include/cccl/cub/block/block_scan.cuh", True),
        ("/src/third_party/cub/warp/warp_scan.cuh", True),
        ("/venv/lib/python3.12/site-packages/nvidia/cu13/include/cooperative_groups.h", True),
        (r"C:\\Program Files\\NVIDIA GPU Computing Toolkit\\CUDA\\v13.0\\include\\cuda_fp16.hpp", True),
        ("/venv/lib/python3.12/site-packages/numba_cuda/numba/cuda/kernels/reduction.py", True),
        ("/venv/lib/python3.12/site-packages/numba_cuda/numba/cuda/tests/cudapy/test_sync.py", False),
        ("/home/ada/cub/test.cu", False),
        ("/home/ada/cuda-kernels/include/scan.cuh", False),
        ("/home/ada/project/src/cuda/include/scan.cuh", False),
        ("/venv/lib/python3.12/site-packages/adas_kernels/scan.py", False),
    ],
)
def test_which_files_are_libraries(path, library):
    [span] = fence_spans(".loc 1 10 5\nmembar.gl;", f'.file 1 "{path}"')
    assert span.library == library


@pytest.mark.parametrize(
    ("written", "path"),
    [
        (r"/home/zo\303\253/my sum.cu", "/home/zoë/my sum.cu"),
        ("/home/zoë/sum.cu", "/home/zoë/sum.cu"),
        (r"/home/a\"b/sum.cu", '/home/a"b/sum.cu'),
        (r"C:\\work\\101\\sum.cu", r"C:\work\101\sum.cu"),
    ],
)
def test_a_files_name_is_read_as_compilers_escape_it(written, path):
    [span] = fence_spans(".loc 1 10 5\nmembar.gl;", f'.file 1 "{written}"')
    assert span.file == path


def callers_of_stores(*stores):
    """Each store is in a function at line 2, which is called at line 5 of one that lines 10 and 11 call."""
    lines = [".reg .b64 %a<9>;"]
    for caller, store in stores:
        if caller:
            lines += [f".loc 1 {caller} 3", f".loc 1 5 3, function_name $L1, inlined_at 1 {caller} 3"]
        lines += [".loc 1 2 7, function_name $L2, inlined_at 1 5 3", store]
    body = "\n".join([lines[0], *(f"mov.b64 %a{n}, {n * 64};" for n in range(9)), *lines[1:]])
    program = PtxModule(module_text(body, FILES)).program("k")
    return [each.span.caller.caller.line for each in program.instructions() if each.op is Op.STORE]


def test_an_unrolled_loop_goes_back_to_the_call_that_has_the_address():
    first, second = "st.global.u32 [%a1], 1;", "st.global.u32 [%a2], 1;"
    further = "add.s64 %a3, %a1, 4; st.global.u32 [%a3], 1;"
    stores = (10, first), (11, second), (0, first), (0, second), (0, further), (0, second)
    assert callers_of_stores(*stores) == [10, 11] * 3


def test_two_calls_with_the_same_addresses_keep_their_own_accesses():
    one, two, three = (f"st.global.u32 [%a{number}], 1;" for number in (1, 2, 3))
    stores = (10, one), (0, two), (0, three), (11, one), (0, two), (0, three)
    assert callers_of_stores(*stores) == [10, 10, 10, 11, 11, 11]
