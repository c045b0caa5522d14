"""torch's side of the benchmarks of whole jobs."""

import numpy as np
import torch

from benchmarks.keys import checked_values, keys_of, values_of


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


def timed_scatter(timer, add, distribution, bins, size, is_narrow):
    drawn, dtype = keys_of(distribution, bins, size), torch.bfloat16 if is_narrow else torch.float32
    checked = checked_values(drawn, is_narrow)
    first, values = (torch.from_numpy(each).to("cuda", dtype) for each in (checked, values_of(size)))
    keys, out = torch.from_numpy(drawn).cuda(), torch.zeros(bins, dtype=dtype, device="cuda")
    assert np.array_equal(add(keys, first, out).float().cpu().numpy(), np.bincount(drawn, checked, bins))
    return timer(lambda: add(keys, values, out), torch.cuda.synchronize)


def index_add(timer, *case):
    return timed_scatter(timer, lambda keys, values, out: out.index_add_(0, keys, values), *case)


def weighted_bincount(timer, *case):
    return timed_scatter(timer, lambda keys, values, out: torch.bincount(keys, values, len(out)), *case)


def sort(timer, buckets, size):
    keys = torch.randint(
        buckets, (size,), dtype=torch.uint8 if buckets <= 256 else torch.int16, device="cuda"
    )
    in_order, indices = torch.sort(keys)
    assert torch.equal(keys[indices], in_order) and (in_order[1:] >= in_order[:-1]).all()
    return timer(lambda: torch.sort(keys), torch.cuda.synchronize)
