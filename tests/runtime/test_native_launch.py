"""Native shortcuts, against a pretend driver that records the parameters it is given."""

import ctypes
import dataclasses
import struct
import sys

import numpy as np
import pytest

import gpusync as gs
from gpusync.ir import types
from gpusync.ir.program import pack
from gpusync.runtime.arrays import dlpack, interop
from gpusync.runtime.device import Executable
from gpusync.runtime.launch import shortcut
from tests.runtime.test_ptx_shortcuts import PTX


class Recorder(Executable):
    shared_bytes = 0

    def __init__(self, types, driver):
        self.driver = driver
        self.types = types
        signature = ctypes.CFUNCTYPE(
            ctypes.c_int, *[ctypes.c_uint64] * 2, *[ctypes.POINTER(ctypes.c_void_p)] * 2
        )
        self.launch = signature(self.launch)

    def launch(self, configuration, kernel, table, extra):
        offsets, size = pack(self.types)
        parameters = bytearray(size)
        for index, (offset, type_) in enumerate(zip(offsets, self.types, strict=True)):
            parameters[offset : offset + type_.size] = ctypes.string_at(table[index], type_.size)
        if not self.driver.status:
            self.driver.launches.append(("native", parameters))
        return self.driver.status

    def resident_blocks(self, geometry):
        return 1

    def prepare(self, geometry, stream):
        return lambda parameters: self.driver.launches.append(("python", parameters))

    def prepare_direct(self, geometry, stream):
        address = ctypes.cast(self.launch, ctypes.c_void_p).value
        return self.prepare(geometry, stream), struct.pack("PPP", address, 0, 0)


class Driver:
    def __init__(self):
        self.status = 0
        self.launches = []

        @gs.kernel
        def anything(x, rest=None):
            pass

        self.kernel = anything

    def route(self, *args, kernel=None):
        """Launch, see that the parameters are those of the full path, and say which way they went."""
        kernel = kernel or self.kernel
        kernel[1, 1](*args)
        ((route, parameters),) = self.launches
        self.launches.clear()
        assert parameters == kernel.bind(*args).parameters
        return route


@pytest.fixture
def driver(pretend, monkeypatch):
    driver = Driver()
    for gpu in pretend:
        gpu.load = lambda program: Recorder([each.type for each in program.kernel.parameters], driver)
    monkeypatch.setattr(shortcut._demand, "_launches", shortcut._MANY_LAUNCHES)
    return driver


def test_each_kind_of_argument(driver):
    x = gs.zeros((4, 6), np.int16)
    for n, route in enumerate(["python", "native", "native"]):
        rest = np.int8(n), x[n:, ::-2], True, (0.5 * n, 2**63 + n), x[n, n, None], -n
        assert driver.route(x[n:], rest) == route


def test_a_ptx_kernel_gets_bare_addresses(driver, pretend):
    recorder = Recorder([types.uint16, types.uint64, types.uint32, types.uint64, types.float32], driver)
    pretend[0].load_module, pretend[0].executable = lambda *_: None, lambda *_: recorder
    put, x = gs.loads(PTX)["put"], gs.zeros((4, 6), np.int32)
    for n, route in enumerate(["python", "native", "native"]):
        arguments = n, x[n:], -n, x[n], 0.1 * n
        put[1, 1](*arguments)
        went, parameters = driver.launches.pop()
        assert (went, parameters[:36]) == (route, put.bind(*arguments).parameters[:36])


def test_an_unlike_array_is_declined(driver):
    x = gs.zeros((4, 6), np.int16)
    others = (
        gs.zeros((4, 6), np.uint16),
        gs.zeros((4, 6), np.int16, "cuda:1"),
        gs.mapped_array((4, 6), np.int16),
    )
    for route in ("python", "native"):
        for array in (x, x[0], x[:, :5], x[:, 0], *others):
            assert driver.route(array) == route
    assert driver.route(x[:0, ::2]) == driver.route(x[:1, :3]) == "native"


def test_an_argument_of_another_class_is_declined(driver):
    x = gs.zeros(2, np.int64)
    assert [driver.route(x, 1) for _ in range(2)] == ["python", "native"]
    for arguments in (7, x), (None, x), (x, x), (x, 1.0), (x, True):
        assert driver.route(*arguments) == "python"


def test_refusals_still_happen(driver):
    @gs.kernel
    def fill(x, n):
        gs.store_vector(x, 0, (n, n))

    x = gs.zeros(4, np.int64)
    assert [driver.route(x[2:], 1, kernel=fill) for _ in range(2)] == ["python", "native"]
    for block, array, n, message in (
        (1, x[1:], 1, "boundary"),
        (1, x, 2**64, "65 bits"),
        (2048, x, 1, "large"),
    ):
        with pytest.raises(gs.LaunchError, match=message):
            fill[1, block](array, n)
    assert not driver.launches


def test_python_takes_over_when_the_driver_refuses(driver):
    x = gs.zeros(1, np.int8)
    driver.route(x)
    driver.status = 400
    assert driver.route(x) == "python"


def test_without_torch_native_code_waits_for_many_launches(driver, monkeypatch):
    monkeypatch.delitem(sys.modules, "torch", raising=False)
    monkeypatch.setattr(shortcut._demand, "_launches", shortcut._MANY_LAUNCHES - 3)
    x = gs.zeros(1, np.int8)
    assert [driver.route(x) for _ in range(5)] == 4 * ["python"] + ["native"]


def test_a_refused_launch_does_not_move_a_modules_variables(driver, pretend):
    recorder = Recorder([types.uint16, types.uint64, types.uint32, types.uint64, types.float32], driver)
    pretend[0].load_module, pretend[0].executable = lambda *_: None, lambda *_: recorder
    module, on_gpu, on_cpu = gs.loads(PTX), gs.zeros(2, np.int32), gs.zeros(2, np.int32, "cpu")
    for x, n in ((on_gpu, 1), (on_cpu, 2)):
        module["put"][1, 1](0, x, n, x, 0.0)
    with pytest.raises(gs.LaunchError, match="mixed devices"):
        module["put"][1, 1](0, on_gpu, 3, on_cpu, 0.0)
    assert module.read("last", np.int32) == 2


@ctypes.CFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.POINTER(dlpack.Tensor))
def describe(exchanged, tensor):
    tensor[0] = dlpack.Tensor.from_buffer_copy(exchanged.array._tensor_bytes)
    return 0


EXCHANGE = dlpack._Exchange(version=(1, 2), describe=ctypes.cast(describe, ctypes.c_void_p))
new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, *[ctypes.c_void_p] * 3)(("PyCapsule_New", ctypes.pythonapi))


@dataclasses.dataclass
class Exchanged:
    """Like a torch tensor, it has DLPack's C interface, a current stream and a veto."""

    __dlpack_c_exchange_api__ = new_capsule(ctypes.addressof(EXCHANGE), None, None)
    __dlpack__ = None
    nbytes = 0
    array: gs.Array
    stream: int = 0
    vetoed: bool = False

    def is_vetoed(self):
        return self.vetoed

    def view(self):
        if self.vetoed:
            raise TypeError("it is vetoed")
        return dataclasses.replace(self.array._view, stream=self.stream)


def test_arrays_with_dlpacks_c_interface(driver, monkeypatch):
    view = "{0}.view()"
    facts = (f"{view}.dtype", f"{view}.contiguous")
    accessors = interop.Accessors(facts, f"{view}.address", f"{view}.shape", f"{view}.strides", "{0}.stream")
    library = interop.Library(Exchanged.view, accessors, veto="is_vetoed")
    monkeypatch.setitem(interop._LIBRARIES, (__name__.partition(".")[0], "Exchanged"), library)
    x = gs.zeros((4, 6), np.float32)
    for stream, route in ((0, "python"), (7, "native")):
        for array in (x, x[:, ::2], x[1]):
            assert driver.route(Exchanged(array, stream), Exchanged(x, stream)) == route
    assert driver.route(Exchanged(x, 7), Exchanged(x, 8)) == "python"
    with pytest.raises(TypeError, match="argument 'x': it is vetoed"):
        driver.route(Exchanged(x, vetoed=True), Exchanged(x))


def test_tensors(driver, pretend, monkeypatch):
    torch = pytest.importorskip("torch")
    if not dlpack.describer(torch.Tensor):
        pytest.skip("this torch lacks DLPack's C interface")
    real = interop.library_of(torch.Tensor)
    on_gpu = real._replace(read=lambda tensor: dataclasses.replace(real.read(tensor), gpu=pretend[0]))
    monkeypatch.setitem(interop._LIBRARIES, ("torch", "Tensor"), on_gpu)
    interop.library_of.cache_clear()
    try:
        x = torch.zeros(4, 6)
        for route in ("python", "native"):
            for tensor in (x, x.T, x[1], x[1, 1], x.bfloat16(), torch.nn.Parameter(x)):
                assert driver.route(tensor) == route
        for unfit in (torch._neg_view(x), x.to_sparse(), x.to("meta")):
            with pytest.raises(TypeError, match="argument 'x'"):
                driver.route(unfit)
    finally:
        interop.library_of.cache_clear()
