"""A user's tests on torch and Triton. A name ends in its verdict, unless that is clean."""

import threading
import unittest

import pytest
import torch
import triton
import triton.language as tl
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.tools.tensor_descriptor import TensorDescriptor

import gpusync as gs

N = 256
both = pytest.mark.parametrize("form", ["clean", "race"])


@triton.jit
def double(x, out, N: tl.constexpr):
    at = tl.arange(0, N)
    tl.store(out + at, 2 * tl.load(x + at).to(tl.float32))


@triton.jit
def reverse(x, scratch, out, N: tl.constexpr, WAITS: tl.constexpr):
    at = tl.arange(0, N)
    tl.store(scratch + at, tl.load(x + at))
    if WAITS:
        tl.debug_barrier()
    tl.store(out + at, tl.load(scratch + N - 1 - at))


def counting(**keywords):
    return torch.arange(N, device="cuda", dtype=torch.float32, **keywords)


def blank():
    return torch.empty(N, device="cuda")


class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(context, x, waits):
        context.waits = waits
        reverse[(1,)](x, blank(), out := blank(), N, True)
        return out

    @staticmethod
    def backward(context, gradient):
        reverse[(1,)](gradient.contiguous(), blank(), out := blank(), N, context.waits)
        return out, None


@both
def test_a_launch_in_backward(form):
    x = counting(requires_grad=True)
    (Reverse.apply(x, form == "clean") * counting()).sum().backward()
    assert form == "race" or x.grad.tolist() == list(reversed(range(N)))


@both
def test_an_operator_reads_what_a_kernel_writes_in_another_stream(form):
    x, out, side = counting(), torch.zeros(N, device="cuda"), torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        double[(1,)](x, out, N)
    if form == "clean":
        torch.cuda.current_stream().wait_stream(side)
    total = out.sum()
    torch.cuda.synchronize()
    assert form == "race" or total.item() == N * (N - 1)


@both
def test_a_kernel_reads_what_an_operator_writes_in_another_stream(form):
    x, out, side, ready = counting(), blank(), torch.cuda.Stream(), torch.cuda.Event()
    torch.cuda.synchronize()
    x.add_(1)
    ready.record()
    with torch.cuda.stream(side):
        if form == "clean":
            ready.wait()
        double[(1,)](x, out, N)
    torch.cuda.synchronize()
    assert form == "race" or out[0].item() == 2


@both
def test_streams_share_a_tensor_by_halves(form):
    x, side = counting(), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        double[(1,)](x, x, N // 2)
    x[N // 2 - (form == "race") :].zero_()
    torch.cuda.synchronize()
    assert form == "race" or x.sum().item() == N // 2 * (N // 2 - 1)


@triton.jit
def give(words, ORDER: tl.constexpr):
    tl.store(words, 7)
    tl.debug_barrier()
    tl.atomic_xchg(words + 1, 1, sem=ORDER)


@triton.jit
def take(words):
    while tl.atomic_add(words + 1, 0, sem="acquire") == 0:
        pass
    tl.store(words + 2, tl.load(words))


@pytest.mark.parametrize("form", ["clean", "race", "refused"])
def test_streams_hand_over_behind_a_flag(form):
    """An operator between the launches leaves too little of the first to judge its release."""
    words, side = torch.zeros(3, dtype=torch.int32, device="cuda"), torch.cuda.Stream()
    torch.cuda.synchronize()
    give[(1,)](words, "release" if form == "clean" else "relaxed", num_warps=1)
    if form == "refused":
        counting()
    with torch.cuda.stream(side):
        take[(1,)](words, num_warps=1)
    torch.cuda.synchronize()
    assert words[2].item() == 7


@both
def test_each_configuration_is_checked(form):
    tuned = triton.autotune(
        [triton.Config({"WAITS": True}), triton.Config({"WAITS": form == "clean"}, 8)], []
    )
    sized = triton.heuristics({"N": lambda arguments: arguments["x"].numel()})
    tuned(sized(reverse))[(1,)](counting(), blank(), out := blank())
    assert out[0].item() == N - 1


@triton.jit
def gather_rows(table, out, N: tl.constexpr):
    row = tl.load(table + tl.program_id(0)).to(tl.pointer_type(tl.float32))
    at = tl.arange(0, N)
    tl.store(row + at, tl.load(row + at) + 1)
    tl.store(out + tl.program_id(0), tl.sum(tl.load(row + at)))


@both
def test_a_table_of_pointers(form):
    rows = [counting(), counting()]
    table = torch.tensor([rows[0].data_ptr(), rows[form == "clean"].data_ptr()], device="cuda")
    gather_rows[(2,)](table, out := torch.empty(2, device="cuda"), N)
    assert form == "race" or out.tolist() == [N * (N + 1) / 2] * 2


@triton.jit
def copy_tiles(source, target, STEP: tl.constexpr):
    target.store([tl.program_id(0) * STEP, 0], source.load([tl.program_id(0) * 16, 0]))


@both
def test_descriptors(form):
    x, out = torch.rand(32, 32, device="cuda"), torch.zeros(32, 32, device="cuda")
    described = (TensorDescriptor.from_tensor(each, [16, 32]) for each in (x, out))
    copy_tiles[(2,)](*described, 16 if form == "clean" else 8)
    assert form == "race" or torch.equal(x, out)


@gluon.jit
def gluon_shift(x, N: gl.constexpr, STEP: gl.constexpr):
    at = gl.program_id(0) * STEP + gl.arange(0, N, gl.BlockedLayout([1], [32], [4], [0]))
    gl.store(x + at, gl.load(x + at) + 1)


@both
def test_gluon(form):
    gluon_shift[(2,)](x := counting(), N // 2, N // 2 - (form == "race"))
    assert form == "race" or torch.equal(x, counting() + 1)


def test_float8():
    x = (counting() % 8).to(torch.float8_e4m3fn)
    double[(1,)](x, out := blank(), N)
    assert torch.equal(out, 2 * x.float())


@pytest.mark.parametrize("form", ["clean", "uninitialised"])
def test_an_empty_tensor_is_unset(form):
    x = blank()
    x[form != "clean" :] = 1
    gather_rows[(1,)](torch.tensor([x.data_ptr()], device="cuda"), out := blank(), N)
    assert form != "clean" or out[0].item() == 2 * N


@pytest.mark.parametrize("form", ["clean", "bounds"])
def test_each_tensor_has_its_own_bounds(form):
    double[(1,)](counting(), torch.empty(N - (form != "clean"), device="cuda"), N)


@both
def test_a_launch_in_a_thread(form):
    x, out = counting(), blank()
    thread = threading.Thread(target=lambda: reverse[(1,)](x + 1, blank(), out, N, form == "clean"))
    thread.start()
    thread.join()
    assert form == "race" or out[0].item() == N


@both
def test_torch_compile(form):
    @torch.compile(fullgraph=True)
    def step(x):
        out = torch.empty_like(x)
        reverse[(1,)](x.sin(), torch.empty_like(x), out, N, form == "clean")
        return out.softmax(0).sum() + out[0]

    x = counting()
    result = step(x).item()
    assert form == "race" or result == pytest.approx(1 + x.cpu().sin()[-1].item(), abs=1e-4)


@gs.kernel
def mirror(x, out, waits: gs.Const[bool]):
    tile, i = gs.shared_array(N, gs.float32), gs.thread_id()
    tile[i] = x[i]
    if waits:
        gs.sync_threads()
    out[i] = tile[N - 1 - i]


@both
def test_our_kernel_in_torch_compile(form):
    @torch.compile(fullgraph=True, mode="reduce-overhead")
    def step(x):
        out = torch.empty_like(x)
        mirror[1, N](x + 1, out, form == "clean")
        return out * 2

    x = counting()
    assert step(x).equal(2 * x.flip(0) + 2) or form == "race"


def test_training_agrees_with_the_cpu():
    def trained(device):
        torch.manual_seed(0)
        layers = torch.nn.Conv1d(2, 4, 3), torch.nn.RMSNorm(6), torch.nn.TransformerEncoderLayer(6, 2, 8, 0)
        model, x = torch.nn.Sequential(*layers).to(device), torch.rand(3, 2, 8).to(device)
        optimiser = torch.optim.AdamW(model.parameters(), foreach=True)
        for _ in range(2):
            (model(x) % 7).pow(3).mean().backward()
            optimiser.step()
        return model(x).cpu()

    torch.testing.assert_close(trained("cuda"), trained("cpu"), atol=1e-2, rtol=1e-2)


def test_random_numbers_follow_the_seed():
    torch.manual_seed(1)
    first, second = torch.rand(4, device="cuda"), torch.rand(4, device="cuda")
    torch.manual_seed(1)
    assert torch.equal(torch.rand(4, device="cuda"), first) and not torch.equal(first, second)


def test_autocast_and_pinned_memory():
    x = torch.ones(4, 4).pin_memory().to("cuda", non_blocking=True)
    with torch.autocast("cuda", torch.float16):
        product = x @ x
        assert (product.dtype, product.softmax(0).dtype) == (torch.float16, torch.float32)
    assert torch.mm(product, product, out_dtype=torch.float32)[0, 0].item() == 64


@gs.kernel
def add_one(x):
    x[gs.thread_id()] += 1


@both
def test_gpusyncs_own_kernels(form):
    x, side = counting(), torch.cuda.Stream()
    add_one.configure(1, N, stream=side)(x)
    if form == "clean":
        side.synchronize()
    assert torch.equal(x, counting() + 1) or form == "race"
    assert not gs.devices()[0].is_gpu


OPERATORS = {
    "item-clean": lambda x: x[0].item(),
    "inverse-clean": lambda x: torch.linalg.inv(x[:4].view(2, 2)),
    "histogram-clean": lambda x: x.histc(4),
    "repeat-clean": lambda x: x[:2].repeat_interleave(x[:2].long()),
    "norm-race": lambda x: x.norm(),
    "multinomial-race": lambda x: x.multinomial(1),
    "histogram-race": lambda x: x.histc(4, 0, 9),
    "repeat-race": lambda x: x[:2].repeat_interleave(x[:2].long(), output_size=1),
}


@pytest.mark.parametrize("name", OPERATORS)
def test_only_some_operators_make_the_host_wait(name):
    OPERATORS[name](x := counting())
    with torch.cuda.stream(torch.cuda.Stream()):
        x.sum().item()


@both
def test_the_last_of_many_rows(form):
    x = torch.zeros(4200, 5, 3, device="cuda")
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        x[:, :2, :2].zero_()
    x[-1, 0, 2 * (form == "clean")].zero_()


@both
def test_training_writes_the_running_statistics(form):
    norm, x = torch.nn.BatchNorm1d(8).cuda().train(form == "race"), counting().view(-1, 8)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        norm(x)
    norm.running_mean.sum().item()


class TestUnit(unittest.TestCase):
    def test_a_skip_does_not_hide_a_race(self):
        test_only_some_operators_make_the_host_wait("norm-race")
        self.skipTest("after the launches")


def test_the_default_tensor_type():
    torch.set_default_tensor_type(torch.cuda.FloatTensor)
    try:
        assert (torch.ones(3) * 2).sum().item() == 6 + torch.ones(0).sum().item()
    finally:
        torch.set_default_tensor_type(torch.FloatTensor)


def test_devices_do_not_mix():
    for operator in (torch.add, torch.Tensor.mul_, torch.dot):
        with pytest.raises(RuntimeError, match="same device"):
            operator(counting(), torch.ones(N))
    assert (counting() + torch.tensor(1))[torch.tensor([2])].item() == 3


@both
def test_pinned_memory_is_not_used_again_during_its_copy(form):
    pinned = torch.ones(N).pin_memory()
    x = pinned.to("cuda", non_blocking=True)
    if form == "clean":
        del pinned
        pinned = torch.ones(N).pin_memory()
    pinned.zero_()
    assert x.sum().item() == N


@both
def test_operators_beside_pinned_memory(form):
    pinned, x, side = torch.ones(4).pin_memory(), counting(), torch.cuda.Stream()
    if form == "clean":
        side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        double[(1,)](counting(), blank(), N)
        assert x.sum().item() + pinned.sum() > 0


def test_a_sparse_tensor_is_refused():
    counting().to_sparse()


def test_the_suite_goes_on():
    assert counting().sum().item() == N * (N - 1) / 2
