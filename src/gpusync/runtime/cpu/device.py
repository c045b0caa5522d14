"""The CPU as a device: plan a launch once for each geometry, and hand it to the native scheduler."""

from __future__ import annotations

import ctypes
import functools
import math
import platform
from collections.abc import Callable, Sequence
from typing import Any

from gpusync.forks import delaying_forks
from gpusync.ir.guards import Guards
from gpusync.ir.ops import RANK_SHIFT
from gpusync.ir.program import Instruction, Program, align
from gpusync.runtime import native
from gpusync.runtime.cores import usable_cores
from gpusync.runtime.cpu import notices, workers
from gpusync.runtime.cpu.state import Cluster, Job, ResidentBlock, Warp
from gpusync.runtime.device import Device, Executable, Geometry, Start
from gpusync.targets.cpu.abi import MEMORY_ALIGNMENT, SHARED_ALIGNMENT, Thread
from gpusync.targets.cpu.kernel import CPU_TARGETS, CpuTarget, HostKernel

COOPERATIVE_BLOCKS = 8192
COOPERATIVE_THREADS = 1 << 19
"""These limits on a cooperative launch are about twice an H100's, so any real GPU's grid fits."""
RESIDENT_BYTES = 1 << 30
"""The most memory that a launch's resident blocks may take.

Once it is used up, blocks that wait for later ones go on waiting, as on a GPU.
"""
CLAIM_THREADS = 1 << 15
VECTOR_THREADS = 1 << 18
"""A launch with at least this many threads gets the kernel's vectorised form."""


@functools.cache
def _launcher() -> Callable[[object, bytes], None]:
    """The scheduler's entry. It is called with the GIL, so that ctypes raises any exception it sets."""
    signature = ctypes.PYFUNCTYPE(None, ctypes.c_void_p, ctypes.c_char_p)
    return signature(native.load(workers.launch)["launch"])


class _GivenUp(Exception):
    pass


def _give_up(sites: Sequence[Instruction], worker: int) -> None:
    raise _GivenUp


class CpuExecutable(Executable):
    def __init__(self, kernel: HostKernel, lanes: int, vectorise: Callable[[], HostKernel | None]) -> None:
        self._kernel, self._lanes = kernel, lanes
        self._vectorised = functools.cache(vectorise)
        self.shared_bytes = self._kernel.shared_bytes

    @delaying_forks()
    def resident_blocks(self, geometry: Geometry) -> int:
        job = self._lay_out(geometry)
        return int(_cooperative_clusters(job) * job.cluster_blocks)

    @delaying_forks()
    def prepare(self, geometry: Geometry, stream: int) -> Start:
        return functools.partial(
            _launcher(), ctypes.byref(self._job(geometry, notices.handle, usable_cores()))
        )

    def attempt(self, geometry: Geometry, parameters: bytes, seconds: float, cores: int) -> bool:
        """Run the kernel, but give up if it prints, fails or takes `seconds`. True if it has ended."""
        job = self._job(geometry, _give_up, cores)
        job.most_time = max(1, int(seconds * 1e9))
        try:
            _launcher()(ctypes.byref(job), parameters)
        except _GivenUp:
            return False
        return True

    def _job(
        self, geometry: Geometry, handle: Callable[[Sequence[Instruction], int], None], cores: int
    ) -> Any:
        job = self._lay_out(geometry)
        job.clusters = geometry.blocks // job.cluster_blocks
        job.workers = min(cores, job.clusters)
        # A block that waits needs the ones before it to be running, not queued behind others.
        job.largest_claim = 1 if self._kernel.polls else CLAIM_THREADS // geometry.threads
        job.most_resident = max(_cooperative_clusters(job), _fitting_clusters(job) // job.workers)
        is_large = geometry.blocks * geometry.threads >= VECTOR_THREADS
        kernel = (self._vectorised() if is_large else None) or self._kernel
        handler = functools.partial(handle, kernel.sites)
        job.run, job.handler = kernel.address, id(handler)
        job.kept_alive = kernel, handler
        return job

    def _lay_out(self, geometry: Geometry) -> Any:
        kernel = self._kernel
        threads = -(-geometry.threads // self._lanes) if kernel.fused else geometry.threads
        shared_end = max(kernel.shared_end, kernel.shared_bytes + geometry.shared_bytes)
        job = Job.ctype()(
            num_blocks=geometry.grid,
            num_threads=geometry.block,
            cluster_size=geometry.cluster,
            dynamic_shared_bytes=geometry.shared_bytes,
            shared_extent=align(shared_end, SHARED_ALIGNMENT),
            suspends=kernel.suspends,
            lanes=self._lanes,
            block_threads=threads,
            block_warps=-(-threads // self._lanes),
            cluster_blocks=math.prod(geometry.cluster),
            frame_bytes=kernel.frame_bytes,
            local_bytes=kernel.local_bytes,
        )
        threads, warps = (threads, job.block_warps) if kernel.suspends else (0, 0)
        bytes_per_block = {
            "blocks_at": ResidentBlock.layout().size,
            "warps_at": warps * Warp.layout().size,
            "threads_at": threads * Thread.layout().size,
            "frames_at": threads * kernel.frame_bytes,
            "locals_at": threads * kernel.local_bytes,
        }
        end = align(Cluster.layout().size, MEMORY_ALIGNMENT)
        for field, size in bytes_per_block.items():
            setattr(job, field, end)
            end += align(size * job.cluster_blocks, MEMORY_ALIGNMENT)
        job.shared_at = align(end, SHARED_ALIGNMENT)
        job.cluster_bytes = job.shared_at + (job.cluster_blocks - 1 << RANK_SHIFT) + job.shared_extent
        return job


def _fitting_clusters(job: Any) -> int:
    """How many clusters fit in RESIDENT_BYTES. The gaps between shared windows take no memory."""
    return int(RESIDENT_BYTES // (job.shared_at + job.shared_extent * job.cluster_blocks))


def _cooperative_clusters(job: Any) -> int:
    blocks = min(COOPERATIVE_BLOCKS, COOPERATIVE_THREADS // math.prod(job.num_threads))
    return int(max(1, min(blocks // job.cluster_blocks, _fitting_clusters(job))))


class CpuDevice(Device):
    target: CpuTarget

    def __init__(self, target: CpuTarget) -> None:
        self.target = target
        self.name = target.name
        self.description = f"{platform.machine()} processor, {target.traits.lanes} lanes"

    @functools.cached_property
    def multiprocessors(self) -> int:  # type: ignore[override]
        """Lazy, so that a bad GPUSYNC_CORES is refused at first use and not on import."""
        return usable_cores()

    def load(self, program: Program) -> Executable:
        return CpuExecutable(self.target.compile(program), self.lanes, lambda: self.target.vectorise(program))

    def load_guarded(self, program: Program, guards: Guards) -> Executable:
        guarded = guards.applied_to(guards.with_invariant_parameters(program))
        return CpuExecutable(
            self.target.compile(guarded), self.lanes, lambda: self.target.vectorise(program, guards)
        )


_DEVICES = {lanes: CpuDevice(target) for lanes, target in CPU_TARGETS.items()}


def cpu_device(lanes: int = 32) -> Device:
    return _DEVICES[lanes]
