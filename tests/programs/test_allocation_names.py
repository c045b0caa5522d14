"""Of several allocations on a line, a finding names the right one or none."""

import pytest

from gpusync.programs.device.report.allocation_names import pointer_name

A, B = "cudaMalloc(&a, 4)", "cudaMallocHost((void**)&b, f(8, 1))"


@pytest.mark.parametrize(
    ("line", "made", "names"),
    [
        (f"{A}; {B};", "12", ["a", "b"]),
        (f"{A}, {B};", "12", ["a", "b"]),
        (f"CHECK({A}); CHECK({B});", "1212", ["a", "b"]),
        (f"if ({A} || {B}) return 1;", "12", ["a", "b"]),
        (f"/* {B}; */ {A}; // {B};", "1", ["a"]),
        (f"for (int i = 0; i < 2; i++) {A};", "12", ["a", "a"]),
        (f"both({A}, {B});", "12", ["", ""]),
        (f"int failed = {A} | {B};", "12", ["", ""]),
        (f"if (round) {A}; else {B};", "12", ["", ""]),
        (f"if (round) {A}; {B};", "121", ["", ""]),
        (f"ALLOCATE(c); {A};", "12", ["", ""]),
        (f"{A}; {B};", "1", [""]),
    ],
)
def test_a_name_is_given_only_where_the_order_of_the_calls_is_certain(line, made, names):
    assert [pointer_name(line, call, made) for call in dict.fromkeys(made)] == names
