"""The tuned `match_any` agrees with its definition, and costs a kernel nothing but instructions."""

import shutil
import subprocess

import numpy as np
import pytest

import gpusync as gs
from gpusync.frontends.python.intrinsics import u32
from gpusync.library import match
from gpusync.library.words import to_word

BITS = None, 1, 4, 7, 8, 9, 10, 32


@gs.kernel
def match_in_groups(keys, masks, bits: gs.Const[int | None], out):
    """A lane with no mask exits. The others match within their masks, which are disjoint, then with all."""
    i = gs.global_id()
    if masks[i]:
        out[0, i] = gs.match_any(keys[i], masks[i], bits)
        out[1, i] = gs.match_any(keys[i], bits=bits)


def problem(dtype, lanes, warps):
    """Keys that go from all equal to all different, half of them differing only in their top bits."""
    random = np.random.default_rng(0)
    pool = np.frombuffer(random.bytes(8 * 4096), dtype)[:4096]
    spans = 2 ** random.integers(13, size=(warps, 1))
    keys = pool[random.integers(spans, size=(warps, lanes))]
    keys[::2] <<= 8 * keys.itemsize - 4
    group = random.integers(random.integers(1, 5, (warps, 1)), size=(warps, lanes))
    return keys, group, group != 3


def masks_of(related):
    return (related.astype(np.uint64) << np.arange(related.shape[-1], dtype=np.uint64)).sum(axis=-1)


def equal(values):
    return values[:, :, None] == values[:, None, :]


@pytest.mark.parametrize(
    ("dtype", "bits"), [*((np.int32, bits) for bits in BITS), (np.int64, None), (np.int64, 40)]
)
def test_any_keys_masks_and_exits(device, run, dtype, bits):
    keys, group, live = problem(dtype, device.lanes, 4000 if device.is_gpu else 30)
    together = live[:, :, None] & live[:, None, :]
    same = equal(keys if bits is None else keys << 8 * keys.itemsize - bits) & together
    out = np.zeros((2, keys.size), np.uint64)
    masks = masks_of(equal(group) & together)
    run(match_in_groups, len(keys) // 2, 2 * device.lanes, keys.ravel(), masks.ravel(), bits, out)
    np.testing.assert_array_equal(out[0], masks_of(same & equal(group)).ravel())
    np.testing.assert_array_equal(out[1], masks_of(same).ravel())


@pytest.mark.parametrize(
    ("dtype", "bits"), [(np.int32, None), (np.int64, None), (np.int32, 3), (np.int32, 9)]
)
def test_the_nvidia_method_is_right_on_the_cpu(dtype, bits, monkeypatch):
    """Only the one instruction that the CPU lacks is replaced."""

    @gs.function
    def match_bits(word, lowest, count, mask):
        return match._match(word & u32((1 << count) - 1 << lowest), mask)

    @gs.kernel
    def as_on_nvidia(keys, out):
        word = to_word(keys[gs.global_id()])
        if bits is None:
            out[gs.global_id()] = match._match_by_hash(word, None)
        else:
            out[gs.global_id()] = match._match_few_bits(word & (1 << bits) - 1, bits, None)

    monkeypatch.setattr(match, "_match_bits", match_bits)
    keys, _, _ = problem(dtype, 32, 200)
    out = np.zeros(keys.size, np.uint64)
    as_on_nvidia[len(keys), 32](keys.ravel(), out)
    np.testing.assert_array_equal(out, masks_of(equal(keys if bits is None else keys % 2**bits)).ravel())


@pytest.mark.skipif(not shutil.which("ptxas"), reason="needs ptxas")
@pytest.mark.parametrize("chip", ["sm_75", "sm_90", "sm_120"])
def test_ptxas_takes_every_width_with_a_run_time_mask_and_no_shared_memory(chip, tmp_path):
    @gs.kernel
    def every_width(keys, masks, out):
        i = gs.global_id()
        for turn in range(keys[0]):
            if keys[i + turn] > 0:
                for bits in (None, 32, *gs.static_range(1, match.FEW_BITS + 1)):
                    lanes = gs.match_any(keys[i] ^ turn, masks[i], bits)
                    if keys[i] > 3:
                        out[i] += lanes

    code = every_width.compile(np.zeros(1, np.int64), *[np.zeros(1, np.uint64)] * 2, target=chip)
    assert code.shared_bytes == 0
    (tmp_path / "match.ptx").write_text(code.assembly)
    subprocess.run(["ptxas", f"-arch={chip}", "match.ptx"], cwd=tmp_path, check=True)


@pytest.mark.parametrize("bits", [0, 17])
def test_bits_must_fit_the_key(bits):
    masks = np.ones(1, np.uint64)
    with pytest.raises(gs.CompileError, match="bits must be a constant, from 1 to the width"):
        match_in_groups[1, 1](np.zeros(1, np.int16), masks, bits, np.zeros((2, 1), np.uint64))
