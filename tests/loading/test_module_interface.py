"""A module that is not PTX loads, runs and is checked through `frontends.module.Module` alone."""

import numpy as np
import pytest

import gpusync as gs
from gpusync.frontends.module import Parameter, Signature
from gpusync.ir.attributes import Axis
from gpusync.ir.layout import RAW
from gpusync.ir.numbers import Code, Num
from gpusync.ir.ops import Op
from gpusync.ir.program import Function, Program, Variable
from gpusync.ir.source import Span
from gpusync.ir.types import Pointer, Space, uint32, uint64
from gpusync.loading.image import Image
from gpusync.loading.kernel import Entry, ModuleKernel


class HandBuilt:
    """Its kernel is `out[thread_id * stride] = thread_id + first`, for waves of 64 lanes."""

    text, file, target, kernels, variables = "", "fill.ll", "gfx942", ("fill",), ("first",)

    def __init__(self):
        self._first = Variable("first", Space.GLOBAL, 4, 4)

    def refusal(self, traits):
        return None if traits.lanes == 64 else "is for waves of 64 lanes"

    def signature(self, kernel):
        return Signature((Parameter("out", "u64", 0, 8, False), Parameter("stride", "u32", 8, 4, False)), 12)

    def variable(self, name):
        return self._first

    def program(self, kernel, cooperative=False):
        code = Code(Function(kernel), {})
        code.span = Span(self.file, 7)
        parameters = code.convert(code.value(Op.PARAMETERS, RAW), Pointer(Space.LOCAL))
        out, stride = Num(code, code.load(uint64, parameters)), Num(code, code.load(uint32, parameters, 8))
        thread = code.compute(Op.THREAD_ID, uint32, attribute=Axis.X)
        first = Num(code, code.load(uint32, code.address_of(self._first)))
        code.do(Op.STORE, code.pointer(out + (thread * stride * 4).to(uint64), Space.GLOBAL), thread + first)
        code.do(Op.RETURN)
        return Program(code.function)

    def declared_at(self, kernel):
        return None

    def parameter_loads(self, kernel, parameter):
        return {}


@pytest.fixture
def fill():
    entry = Entry(image := Image(HandBuilt()), "fill")
    image.write("first", np.uint32(10).tobytes(), None)
    return ModuleKernel(lambda: entry)


def test_it_runs_on_the_cpu_with_guards(fill):
    launch, out = fill.configure(1, 4, lanes=64), np.zeros(4, np.uint32)
    launch(out, 1)
    assert out.tolist() == [10, 11, 12, 13]
    with pytest.raises(IndexError, match=r"fill\.ll:7.*a write of 4 bytes is outside the writable arrays"):
        launch(out, 2)


def test_it_is_checked(fill):
    assert gs.check(fill[1, 128], np.zeros(128, np.uint32), 1, target="gfx942").ok
    (finding,) = gs.check(fill[1, 128], np.zeros(128, np.uint32), 0, target="gfx942").findings
    assert finding.kind == "race"


def test_it_refuses_a_target_in_its_own_words(fill):
    with pytest.raises(gs.LaunchError, match="fill is for waves of 64 lanes"):
        fill.configure(1, 4, lanes=32)(np.zeros(4, np.uint32), 1)
