"""The advice for a whole program names its fault."""

from tests.programs.test_agents import runner
from tests.programs.test_cases import FOLDER
from tests.support import slow


def test_a_warp_that_runs_ahead_at_a_named_barrier(tmp_path, sources):
    (finding,) = runner(tmp_path, FOLDER / "named_barrier_run_ahead.cu", "-arch=sm_90a")().findings
    assert finding.message == "a warp arrives at a named barrier twice in one phase"
    assert "alternate between two barrier names" in finding.fix


@slow
def test_a_grid_barrier_that_lacks_a_fence_on_each_of_two_paths(tmp_path, sources):
    (finding,) = runner(tmp_path, FOLDER / "grid_barrier_fences_on_arrival.cu", "-arch=sm_90a")().findings
    assert "no acquire" in finding.message and "no release" in finding.message, finding
    assert finding.verified and not finding.caveat and finding.diff.count("__threadfence();") == 2


def test_memory_of_no_known_type_is_indexed_by_bytes(tmp_path):
    (source := tmp_path / "untyped.cu").write_text(
        """struct Work { void* space; };
        __global__ void k(Work work) { ((int*)work.space)[2] = blockIdx.x; }
        int main() {
          void* space;
          cudaMalloc(&space, 16);
          k<<<2, 1>>>({space});
          return cudaDeviceSynchronize();
        }"""
    )
    (finding,) = runner(tmp_path, source)().findings
    assert "`((char*)space)[8]`" in finding.message
