"""A fault that no fix removes gets a hint that suits its shape."""

import numpy as np
import pytest

import gpusync as gs
from tests.checker.support import check, written

SOURCE = """
__device__ int scan(int value, volatile int* row) {
  int at = threadIdx.x;
  row[at] = 0;
  at += 32;
  int sum = row[at] = value;
  row[at] = sum += row[at - 1];
  row[at] = sum += row[at - 16];
  return row[at - 1];
}

extern "C" __global__ void lockstep_scan(int* out) {
  __shared__ int row[64];
  row[threadIdx.x] = 1;
  __syncthreads();
  if (threadIdx.x < 32) row[threadIdx.x] = scan(row[threadIdx.x], row);
  __syncthreads();
  out[threadIdx.x] = row[threadIdx.x / 32];
}

extern "C" __global__ void unrolled_stores(int* out) {
#pragma unroll
  for (int round = 0; round < 2; round++)
    if (out[2 + round] + 40 * round == threadIdx.x)
      out[0] = threadIdx.x, __threadfence_block();
}

extern "C" __global__ void reset_after_the_signal(volatile int* turn) {
  int own = blockIdx.x;
  if (own == 1) while (!turn[1]) {}
  turn[1 - own] = 1;
  turn[own] = 0;  // reset
  if (own == 0) while (!turn[0]) {}
}

extern "C" __global__ void plain_union_find(int* parent) {
  int own = blockIdx.x, up = parent[own + 1];
  parent[own] = up + 1;
  atomicCAS(parent + own + 2, 0, own);
}

extern "C" __global__ void stray_after_a_race(int* out) {
  out[1] = 100 * blockIdx.x;
  int at = out[1 + out[2]] + out[3];
  out[3] = at;
  out[4 + at] = 1;  // stray
}

#define for_each(i, n) for (int i = 0; i < n; i++)
extern "C" __global__ void not_parsed(int* out) {
  if (threadIdx.x == 0) {
    out[1] = 7;
    __threadfence();
    atomicExch(out, 1);
  } else {
    while (!atomicAdd(out, 0)) {}  // signal
    for_each(i, 2)
    out[2 + i] = out[1];
  }
}

extern "C" __global__ void stale_index(volatile int* out) {
  for_each(i, 1)
  if (blockIdx.x == 0) {
    out[1] = 1000;
    out[0] = 1;
  } else {
    while (!out[0]) {}
    out[1002 - out[1]] = 1;
  }
}
"""


@pytest.fixture(scope="module")
def findings(tmp_path_factory):
    (path := tmp_path_factory.mktemp("hints") / "hints.cu").write_text(SOURCE)
    module = gs.load(path)
    return lambda name, *sizes: gs.check(module[name][sizes], np.zeros(64, np.int32)).findings


def test_a_volatile_load_that_nobody_waits_on_is_no_signal(findings):
    (finding,) = findings("lockstep_scan", 1, 64)
    assert "__syncwarp()" in finding.fix and "fence" not in finding.fix, finding


def test_a_fence_that_has_no_place_to_be_tried_in_is_still_named(findings):
    (finding,) = findings("not_parsed", 1, 2)
    line = next(number for number, text in enumerate(SOURCE.split("\n"), 1) if "// signal" in text)
    assert finding.message.startswith("no acquire") and f"signal on line {line} " in finding.fix, finding


def test_two_copies_of_one_store_need_one_writer(findings):
    (finding,) = findings("unrolled_stores", 1, 64)
    assert "let only one" in finding.fix, finding


def test_the_last_write_of_a_hang_is_the_last_in_modification_order(findings):
    (finding,) = findings("reset_after_the_signal", 2, 1)
    (last,) = (each for each in finding.locations if "wrote it last" in each.label)
    assert finding.kind == "hang" and last.text.endswith("// reset"), finding


def test_a_plain_peek_at_an_atomic_word_may_become_atomic(tmp_path):
    body = """
        if data[gs.thread_id()] == 0:
            if flags[0] == 0:
                gs.atomic_exchange(flags, 0, 1, "relaxed", "device")
    """
    (finding,) = check(written(tmp_path, body, 1, 64)).findings
    assert "make the read atomic" in finding.fix, finding


def test_plain_accesses_beside_a_compare_and_swap_may_be_made_atomic(findings):
    read, write = findings("plain_union_find", 8, 1)
    assert "make all accesses to it atomic" in write.fix, write
    assert "atomic read" not in read.message + write.message


def test_a_failure_that_an_unfixed_race_hides_is_named(findings):
    (finding,) = findings("stray_after_a_race", 2, 1)
    line = next(number for number, text in enumerate(SOURCE.split("\n"), 1) if "// stray" in text)
    assert f"`bounds` on line {line}," in finding.notes[-1], finding


def test_a_bad_index_from_an_old_value_points_to_a_fence(findings):
    (finding,) = findings("stale_index", 2, 1)
    assert finding.kind == "bounds" and "fence" in finding.fix, finding
