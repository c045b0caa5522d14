"""A kernel that is loaded with no `arch` is compiled for each GPU and each target."""

import re

import numpy as np
import pytest

import gpusync as gs
from gpusync.loading.compilers import nvcc
from gpusync.loading.retargeting import arch_for
from gpusync.targets.lookup import target_named
from tests.support import slow

SOURCE = """
#if __CUDA_ARCH__ < 900
#define BOUND 64
#define ARCH 800
#else
#define BOUND 32
#define ARCH 900
#endif
struct Pair { int* out; int unused; };
__device__ int added = 0;
__device__ int sized[96 - BOUND];
__device__ int built_for = ARCH;
template <int N> __global__ void more(int* out) { *out = N + added; }
__global__ void __launch_bounds__(BOUND) where(Pair pair) {
    if (threadIdx.x < BOUND / 32) *pair.out = built_for + added++;
}
"""


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    (path := tmp_path_factory.mktemp("source") / "where.cu").write_text(SOURCE)
    return path


def target_of(ptx):
    return re.search(r"\.target (\w+)", ptx if isinstance(ptx, str) else ptx.decode())[1]


def test_a_check_is_of_the_targets_code(path):
    module, out = gs.load(path), np.zeros(1, np.int32)
    where = module["where"]
    module.write("added", np.int32(3))
    where[1, 1]((out, 0))
    assert out[0] == 903
    assert gs.check(where[1, 1], (out, 0), target="sm_80").outputs[0][0][0] == 804
    with gs.checking(target="sm_80"):
        where[1, 1]((out, 0))
    assert (out[0], module.read("added", np.int32)[0]) == (804, 5)
    assert target_of(where.compile((out, 0), target="sm_80").assembly) == "sm_80"
    assert target_of(module.ptx) == "sm_90"


@slow
def test_a_race_in_one_targets_code_is_found_for_that_target(path, uncompiled_fixes):
    launch, pair = gs.load(path)["where"][1, 2], (np.zeros(1, np.int32), 0)
    assert gs.check(launch, pair).ok
    assert {finding.kind for finding in gs.check(launch, pair, target="sm_80").findings} == {"race"}
    assert not gs.check_together((launch, pair), target="sm_80").ok


def test_each_gpu_gets_its_own_code_and_variables(path, mock_cuda):
    mock, module = mock_cuda(12040, 80, 90), gs.load(path)
    where, arrays = module["where"], [gs.zeros(1, np.int32, f"cuda:{ordinal}") for ordinal in range(2)]
    module.write("added", np.int32(3))
    module.write("sized", np.int32(6))
    for out in (*arrays, *arrays):
        where[1, 32]((out, 0))
    assert [target_of(launch.image) for launch in mock.launches] == ["sm_80", "sm_90"] * 2
    where[1, 64]((arrays[0], 0))
    with pytest.raises(gs.LaunchError, match="launch bounds of 32"):
        where[1, 64]((arrays[1], 0))
    module.write("added", np.int32(5), "cuda:1")
    assert [module.read("added", np.int32, place)[0] for place in (None, "cuda:1", "cpu")] == [3, 5, 3]
    assert module.read("sized", np.int32, "cuda:0")[0] == 6
    with pytest.raises(ValueError, match="sized has 128 bytes on sm_80, and was given 256"):
        module.write("sized", np.zeros(64, np.int32))


def test_a_real_gpu_runs_the_code_for_its_target(path, gpu, monkeypatch):
    if gpu.platform != "cuda":
        pytest.skip("needs an NVIDIA GPU")
    monkeypatch.setattr(gpu, "target", target_named("sm_75"))
    module, out = gs.load(path), gs.zeros(1, np.int32, gpu)
    module.write("added", np.int32(3))
    for expected in (803, 804, 805):
        module["where"][1, 1]((out, 0))
        assert out[0] == expected
    assert module.read("added", np.int32)[0] == 6


def test_a_given_arch_is_kept(path):
    report = gs.check(gs.load(path, arch="sm_90")["where"][1, 1], (np.zeros(1, np.int32), 0), target="sm_80")
    assert report.outputs[0][0][0] == 900


@slow
def test_a_new_template_keeps_each_gpus_variables(path, mock_cuda):
    mock, module = mock_cuda(13000, 80, 90), gs.load(path)
    module.write("added", np.int32(4), "cuda:0")
    more = module["more<2>"]
    for ordinal in (0, 1, 0, 1):
        more[1, 1](gs.zeros(1, np.int32, f"cuda:{ordinal}"))
    assert [target_of(launch.image) for launch in mock.launches] == ["sm_80", "sm_90"] * 2
    assert [module.read("added", np.int32, place)[0] for place in ("cuda:0", "cuda:1")] == [4, 0]


@slow
def test_a_source_for_this_gpu_alone(tmp_path, mock_cuda):
    (path := tmp_path / "only.cu").write_text(
        "#if __CUDA_ARCH__ > 860\n#error\n#endif\n__global__ void k() {}"
    )
    mock = mock_cuda(13000, 86)
    gs.load(path)["k"][1, 1]()
    assert target_of(mock.launches[0].image) == "sm_86"


def test_a_newer_gpu_runs_the_first_code_if_nvcc_does_not_know_it(tmp_path, mock_cuda, monkeypatch):
    (path := tmp_path / "where.cu").write_text(f"{SOURCE}// No other test's builds are in the cache.")
    mock, where = mock_cuda(13000, 120), gs.load(path)["where"]
    monkeypatch.setattr(nvcc, "architecture", lambda named, gpu: "sm_999")
    where[1, 1]((gs.zeros(1, np.int32), 0))
    assert target_of(mock.launches[0].image) == "sm_90"
    with pytest.raises(gs.CompileError, match="Unsupported gpu architecture"):
        where.compile((None, 0), target="sm_75")


def test_a_changed_source_is_not_mixed_with_the_loaded_one(path):
    where, text = gs.load(path)["where"], path.read_text()
    try:
        path.write_text(text + "\n")
        with pytest.raises(gs.CompileError, match="has changed, and so cannot be compiled for sm_86"):
            where.compile((None, 0), target="sm_86")
    finally:
        path.write_text(text)


@pytest.mark.parametrize(
    ("flags", "target", "arch"),
    [
        ("", "sm_86", "sm_86"),
        ("", "gfx942", "sm_90"),
        ("-arch=sm_80 -arch=sm_90a", "sm_89", "sm_80"),
        ("-arch=sm_80 -arch=sm_90a", "sm_90", "sm_90a"),
        ("-arch=sm_90", "sm_80", "sm_90"),
    ],
)
def test_flags_that_name_architectures_choose_among_them(flags, target, arch):
    assert arch_for(nvcc.Build(flags=flags.split()), target) == arch


@slow
def test_triton_and_numba_kernels_follow_the_gpu(mock_cuda):
    triton, cuda = pytest.importorskip("triton"), pytest.importorskip("numba.cuda")
    from triton import language as tl

    @triton.jit
    def by_triton(out):
        tl.store(out, 1)

    @cuda.jit
    def by_numba(out):
        out[0] = 1

    mock = mock_cuda(12040, 86)
    gs.load(by_triton)[(1,)](gs.zeros(1, np.int32))
    gs.load(by_numba)[1, 1](gs.zeros(1, np.int32))
    assert [target_of(launch.image) for launch in mock.launches] == ["sm_86"] * 2


@slow
def test_hip_is_checked_for_the_targets_chip(tmp_path):
    (path := tmp_path / "lanes.hip").write_text(
        "#include <hip/hip_runtime.h>\n__global__ void lanes(int* out) { *out = warpSize; }"
    )
    launch, out = gs.load(path)["lanes"][1, 1], np.zeros(1, np.int32)
    found = [gs.check(launch, out, target=target).outputs[0][0] for target in ("sm_90", "gfx1100", "gfx90a")]
    assert found == [64, 32, 64]
