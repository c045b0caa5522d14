"""Give the package's suites their peers, and add the suites that only a checkout has."""

from dataclasses import replace

from benchmarks import algorithms, calls, commands, contention, programs
from benchmarks.contenders import CudaProgram, python_peer
from gpusync.bench.suite import Contender, Suite


def _cuda(file: str, *names: str) -> tuple[Contender, ...]:
    return tuple(CudaProgram(name, file) for name in names)


def _launchers(cold: bool) -> tuple[Contender, ...]:
    return (
        python_peer("Triton", "with_triton.py", "scale", "triton", "torch", cold=cold),
        python_peer("Numba", "with_numba.py", "scale", "numba_cuda", "torch", cold=cold),
        python_peer("CuPy", "with_cupy.py", "scale", "cupy", cold=cold),
    )


_OCLGRIND = (python_peer("Oclgrind", "with_oclgrind.py", "textbook", "pyopencl"),)
PEERS = {
    "fences": _cuda("fences.cu", "ptx::fence", "atomic_thread_fence", "__threadfence"),
    "channel": _cuda("channel.cu", "libcu++", "__threadfence", "libcu++, packed", "libcu++, tickets"),
    "mutex": _cuda("mutex.cu", "libcu++"),
    "buckets": _cuda("buckets.cu", "__threadfence", "atomic_ref", "back-off", "semaphore"),
    "barrier": _cuda("barrier.cu", "grid.sync"),
    **{f"match{bits}": _cuda("match.cu", "match.any") for bits in (8, 32, 64)},
    "launch": _launchers(cold=False),
    "compile": _launchers(cold=True),
    "cpu": (
        python_peer("Numba's simulator", "with_numba_simulator.py", "textbook", "numba"),
        python_peer("PoCL", "with_pocl.py", "textbook", "pyopencl"),
    ),
    "schedule": _OCLGRIND,
    "check": _OCLGRIND,
}
NOTES = {
    "fences": (
        "ptx::fence is libcu++'s best form. Its atomic_thread_fence widens a one-way fence to acq_rel.",
    ),
    "buckets": (
        "The peers have a spin lock for each bucket: atomicCAS with __threadfence, libcu++'s atomic_ref with "
        "acquire and release, the same with back-off, and libcu++'s binary_semaphore.",
    ),
    "check": ("Oclgrind makes one run, on every core.",),
}


def all_suites(installed: tuple[Suite, ...]) -> list[Suite]:
    with_peers = [
        replace(
            suite, contenders=suite.contenders + PEERS.get(suite.name, ()), notes=NOTES.get(suite.name, ())
        )
        for suite in installed
    ]
    modules = contention, algorithms, programs, commands, calls
    return [*with_peers, *(suite for module in modules for suite in module.SUITES)]
