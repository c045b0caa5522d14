"""Torch's tensors as arguments, on the CPU and on each GPU."""

import pytest

import gpusync as gs
from tests.runtime.support import add, copy, put

torch = pytest.importorskip("torch")


@pytest.fixture
def place(device):
    if not device.is_gpu:
        return "cpu"
    if not torch.cuda.is_available():
        pytest.skip("this torch has no GPU support")
    return f"cuda:{device.ordinal}"


def test_each_change_of_tensor_is_noticed(place):
    base = torch.arange(16.0, device=place)
    for x in (
        base,
        base[3:8],
        base[::2],
        base[1::3],
        base[2].expand(4),
        base.to(torch.int32),
        base.to(torch.bfloat16),
        base[:0],
        torch.nn.Parameter(base),
        base.clone().requires_grad_() * 2,
    ):
        out = torch.full((len(x),), -1.0, device=place)
        add[1, 32](x, x, out)
        assert out.tolist() == (x + x).tolist()


def test_a_size_that_is_a_tensor_is_read_at_each_launch():
    threads, x = torch.tensor(1), torch.ones(3)
    for expected in ([2, 0, 0], [2, 2, 0]):
        out = torch.zeros(3)
        add[1, threads](x, x, out)
        assert out.tolist() == expected
        threads += 1


def test_unfit_tensors(place):
    x, out = torch.ones(4, device=place), torch.zeros(4, device=place)
    copy[1, 1](x, out)
    emptied = x.clone()
    emptied.untyped_storage().resize_(0)
    for unfit, message in (
        (torch._neg_view(x), "resolve_neg"),
        (x.to(torch.complex64).conj(), "no dtype complex64"),
        (x.to_sparse(), "sparse"),
        (x.to("meta"), "meta"),
        (emptied, "no memory"),
    ):
        with pytest.raises((TypeError, gs.LaunchError), match=f"argument 'source'.*{message}"):
            copy[1, 1](unfit, out)


@pytest.mark.parametrize("dtype", [torch.int32, torch.bfloat16, torch.bool])
def test_torch_shares_an_array(place, dtype):
    array = gs.to_device(torch.zeros(3, dtype=dtype, device=place), torch.device(place))
    put[1, 1](array, True)
    tensor = torch.from_dlpack(array)
    assert (tensor.dtype, tensor.device, tensor.tolist()) == (dtype, torch.device(place), [1, 0, 0])
    tensor[2] = 1
    assert array[2] == 1
