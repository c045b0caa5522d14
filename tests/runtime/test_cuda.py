"""What only a real NVIDIA GPU can show."""

import gc

import numpy as np
import pytest

import gpusync as gs
from gpusync.loading.compilers import ptxas
from tests.runtime.support import ByDlpack, ByInterface, add, copy, put, run_script, seven


@pytest.fixture
def cu(gpu):
    if gpu.platform != "cuda":
        pytest.skip("needs an NVIDIA GPU")
    return pytest.importorskip("cuda.bindings.driver")


@pytest.fixture
def torch(cu):
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("this torch has no GPU support")
    return torch


@pytest.fixture
def cupy(cu):
    return pytest.importorskip("cupy")


@gs.kernel
def slow_copy(source, destination):
    start = gs.clock()
    while gs.clock() - start < 20_000_000:
        pass
    destination[0] = source[0]


@pytest.mark.parametrize("wrap", [lambda tensor: tensor, ByDlpack])
def test_in_order_with_torchs_current_stream(torch, wrap):
    for value in range(1, 4):
        with torch.cuda.stream(torch.cuda.Stream()):
            x, out = torch.zeros(2, 1, device="cuda")
            torch.cuda._sleep(20_000_000)
            x.fill_(value)
            slow_copy[1, 1](wrap(x), wrap(out))
            assert out.item() == value


def test_in_order_with_two_libraries_at_once(torch, cupy):
    with torch.cuda.stream(torch.cuda.Stream()), cupy.cuda.Stream(non_blocking=True):
        for value in range(1, 4):
            tensor, first, second = torch.zeros(1, device="cuda"), cupy.zeros(1), cupy.zeros(1)
            put[1, 1](first, value)
            slow_copy[1, 1](first, second)
            slow_copy[1, 1](second, tensor)
            assert tensor.item() == value
            tensor += 10
            slow_copy[1, 1](tensor, first)
            assert first.item() == value + 10


def test_an_argument_outlives_its_last_reference(torch):
    out = torch.zeros(1, device="cuda")
    side = torch.cuda.Stream()
    for value in range(1, 4):
        slow_copy.configure(1, 1, stream=side)(torch.full((1,), float(value), device="cuda"), out)
        gc.collect(0)
        torch.full((1,), -1.0, device="cuda")
        side.synchronize()
        assert out.item() == value


def test_graph_capture_even_of_a_kernel_not_yet_compiled(torch):
    @gs.kernel
    def bump(x, amount):
        x[0] += amount[0]

    x, amount, graph = torch.zeros(1, device="cuda"), gs.to_device([2.0]), torch.cuda.CUDAGraph()
    slow_copy[1, 1](x, x)
    with torch.cuda.graph(graph):
        for _ in range(600):
            bump[1, 1](x, amount)
        bump[1, 1](amount, amount)
    assert x.item() == 0
    graph.replay()
    graph.replay()
    assert x.item() == 600 * 2 + 600 * 4


def test_a_named_stream_in_a_capture_waits_for_its_arguments(torch):
    x, middle, out = torch.zeros(3, 1, device="cuda")
    side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        side.wait_stream(torch.cuda.current_stream())
        slow_copy[1, 1](x, middle)
        copy.configure(1, 1, stream=side)(middle, out)
        torch.cuda.current_stream().wait_stream(side)
    for value in range(1, 4):
        x.fill_(value)
        graph.replay()
        assert out.item() == value


def test_ordinary_and_pooled_memory_are_admitted(cu, gpu):
    ordinary, pooled = gpu.allocate(256, False), gpu.call(cu.cuMemAllocAsync, 256, 0)
    assert gpu.admit(gpu, ordinary + 255) and gpu.admit(gpu, int(pooled) + 255)
    gpu.free(ordinary, False)
    gpu.call(cu.cuMemFreeAsync, pooled, 0)


def test_virtual_memory_is_admitted_only_once_it_is_mapped_for_the_gpu(cu, gpu):
    """One GPU can show this, since new virtual memory is closed even to the GPU that holds it."""
    kind, access = cu.CUmemAllocationProp(), cu.CUmemAccessDesc()
    kind.type = cu.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
    for location in (kind.location, access.location):
        location.type, location.id = cu.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE, gpu.ordinal
    access.flags = cu.CUmemAccess_flags.CU_MEM_ACCESS_FLAGS_PROT_READWRITE
    size = 2 << 20
    address, handle = gpu.call(cu.cuMemAddressReserve, size, 0, 0, 0), gpu.call(cu.cuMemCreate, size, kind, 0)
    gpu.call(cu.cuMemMap, address, size, 0, handle, 0)
    assert not gpu.admit(gpu, int(address))
    gpu.call(cu.cuMemSetAccess, address, size, [access], 1)
    assert gpu.admit(gpu, int(address)) and gpu.admit(gpu, int(address) + size - 1)
    gpu.call(cu.cuMemUnmap, address, size)
    gpu.call(cu.cuMemRelease, handle)
    gpu.call(cu.cuMemAddressFree, address, size)


def test_ptx_that_is_newer_than_the_driver_runs(cu, gpu):
    out = gs.zeros(1, np.int32, gpu)
    gs.loads(seven("99.9"))["seven"][1, 1](out)
    assert out[0] == 7


def test_an_instruction_that_is_newer_than_the_driver_is_assembled_by_ptxas(cu, gpu, monkeypatch):
    if gpu.capability < 90 or not ptxas.cubin(seven("8.6").encode(), "sm_90", gpu.driver_version):
        pytest.skip("needs sm_90, and a ptxas of the driver's major release")
    monkeypatch.setattr("gpusync.runtime.drivers.cuda_driver.newest_ptx", lambda version: 80)
    load_pair = ".reg .b128 %pair; ld.relaxed.gpu.b128 %pair, [%out];"
    out, module = gs.zeros(4, np.int32, gpu), gs.loads(seven("8.6", load_pair))
    with pytest.raises(gs.DeviceError, match=r"is PTX 8\.6, and this driver"):
        gpu.load_module(module.ptx.encode() + b"\0", "seven")
    module["seven"][1, 1](out)
    assert out[0] == 7


def test_the_table_of_chips_agrees_with_the_driver(cu, gpu):
    if gpu.target.name != f"sm_{gpu.capability}":
        pytest.skip("this GPU is not in the table")
    capacity = gpu.target.chip.capacity
    each = (f"MAX_{what}_PER_MULTIPROCESSOR" for what in ("THREADS", "BLOCKS", "SHARED_MEMORY"))
    assert tuple(map(gpu._attribute, [*each, "RESERVED_SHARED_MEMORY_PER_BLOCK"])) == capacity[1:5]
    assert gpu.multiprocessors <= capacity.multiprocessors and gpu.limits == gpu.target.limits


def test_cupy_arrays_and_the_cuda_array_interface(cupy):
    x = cupy.arange(10)
    for source in (x, x[::-1], x[1::3], x[:0], ByInterface(x), ByInterface(x[::2])):
        expected = getattr(source, "array", source)
        out = gs.zeros(len(expected), np.int64)
        copy[1, 1](source, out)
        assert cupy.asarray(out).tolist() == cupy.from_dlpack(out).tolist() == expected.tolist()


def test_jax_arrays_are_read_only(cu, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jax = pytest.importorskip("jax")
    if jax.default_backend() != "gpu":
        pytest.skip("this JAX has no GPU support")
    x, out = jax.numpy.arange(4.0), gs.zeros(4, np.float32)
    add[1, 4](x, x.astype("bfloat16"), out)
    assert out.numpy().tolist() == [0, 2, 4, 6]
    with pytest.raises(gs.LaunchError, match="'out' is read-only"):
        add[1, 4](out, out, x)


def test_the_callers_context_is_left_as_it_was(cu, gpu):
    out = gs.zeros(1, np.int64, gpu)
    put[1, 1](out, 1)
    version = cu.CUDA_VERSION
    _, other = cu.cuCtxCreate(None, 0, gpu.ordinal) if version >= 13000 else cu.cuCtxCreate(0, gpu.ordinal)
    try:
        for value in (2, 3):
            slow_copy[1, 1](gs.to_device([value], gpu), out)
            assert out[0] == value
            assert int(cu.cuCtxGetCurrent()[1]) == int(other)
    finally:
        cu.cuCtxDestroy(other)


def test_all_of_shared_memory_can_be_used(gpu):
    @gs.kernel
    def last_word(out):
        words = gs.dynamic_shared_array(gs.int32)
        words[len(words) - 1] = len(words)
        gs.sync_threads()
        out[0] = words[len(words) - 1]

    out = gs.zeros(1, np.int64, gpu)
    for size in (gpu.limits.shared_bytes, 1024):
        last_word.configure(1, 32, shared_bytes=size)(out)
        assert out[0] == size // 4


def test_a_kernel_with_many_registers_still_takes_the_largest_block(gpu):
    @gs.kernel
    def hoard(x, out):
        values = gs.local_array(120, gs.int32)
        for i in gs.static_range(120):
            values[i] = x[gs.thread_id() + i]
        gs.sync_threads()
        for i in gs.static_range(120):
            gs.atomic_add(out, 0, values[i], "relaxed", "device")

    x = gs.to_device(np.ones(2000, np.int32), gpu)
    for threads in (32, 1024):
        out = gs.zeros(1, np.int32, gpu)
        hoard[1, threads](x, out)
        assert out[0] == 120 * threads


def test_the_largest_cooperative_grid_and_cluster_launch(gpu):
    @gs.kernel
    def meet(arrived):
        if gs.thread_id() == 0:
            gs.atomic_add(arrived, 0, 1)
            while gs.atomic_load(arrived, 0) < gs.num_blocks():
                pass

    for cluster in {1, min(2, gpu.limits.cluster), gpu.limits.cluster}:
        arrived = gs.zeros(1, np.int32, gpu)
        grid = meet.configure(cluster, 256, cluster=cluster).resident_blocks(arrived)
        meet.configure(grid, 256, cluster=cluster, cooperative=True)(arrived)
        assert arrived[0] == grid > 1


def test_the_host_talks_to_a_running_kernel(gpu):
    @gs.kernel
    def answer(words, mine):
        while gs.atomic_load(words, mine, "acquire") == 0:
            pass
        gs.atomic_store(words, mine + 1, words[mine] + 1, "release")

    words = gs.mapped_array(4, np.int32)
    answer.configure(1, 1, device=gpu)(words, 0)
    words[0] = 10
    answer.configure(1, 1, device="cpu")(words, 1)
    assert words.numpy().tolist() == [10, 11, 12, 0]


def test_running_out_of_memory(gpu):
    with pytest.raises(MemoryError, match="out of memory"):
        gs.zeros(2 * gpu.memory_bytes, np.uint8, gpu)


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("assert x[0] == 1", "AssertionError: an assert failed in a kernel"),
        ("x[1 << 40] = 1", "DeviceError: a kernel went outside its arrays"),
    ],
)
def test_a_fault_says_what_to_do(cu, tmp_path, statement, message):
    source = f"""
        import gpusync as gs

        @gs.kernel
        def faulty(x):
            {statement}

        faulty[1, 1](gs.to_device([0]))
        gs.synchronize()
    """
    result = run_script(tmp_path, source)
    assert result.returncode == 1
    assert message in result.stderr.splitlines()[-1]
