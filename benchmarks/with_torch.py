"""torch's side of the sum, scan and histogram benchmarks."""

import torch


def random_bytes(size):
    return torch.randint(256, (size,), dtype=torch.int32, device="cuda")


def total(timer, size):
    x = random_bytes(size)
    out = x.new_zeros(())
    seconds = timer(lambda: torch.sum(x, 0, dtype=torch.int32, out=out), torch.cuda.synchronize)
    assert out == x.sum(dtype=torch.int64).int()
    return seconds


def scan(timer, size):
    x = random_bytes(size)
    out = torch.zeros_like(x)
    seconds = timer(lambda: torch.cumsum(x, 0, dtype=torch.int32, out=out), torch.cuda.synchronize)
    assert out[0] == x[0] and torch.equal(out.diff(), x[1:])
    return seconds


def histogram(timer, size):
    keys = random_bytes(size)
    seconds = timer(lambda: torch.bincount(keys, minlength=256), torch.cuda.synchronize)
    assert torch.equal(torch.bincount(keys, minlength=256), keys.unique(return_counts=True)[1])
    return seconds
