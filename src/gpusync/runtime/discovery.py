"""Find the machine's devices, and the one that a user means."""

from __future__ import annotations

import functools
import threading

from gpusync.forks import delaying_forks
from gpusync.runtime.device import Device, LaunchError
from gpusync.runtime.drivers import cuda, hip
from gpusync.runtime.drivers.gpu import Gpu

_DRIVERS = {"cuda": cuda.search, "hip": hip.search}
_CPU_LANES = {"cpu": 32, "cpu64": 64}
_searching = threading.Lock()
has_simulated_gpus = False
"""Whether this process's NVIDIA GPUs are simulated by the checker."""


def admit_simulated_gpus() -> None:
    """Simulated GPUs can then be named and hold arrays, but are neither listed nor the default."""
    global has_simulated_gpus
    has_simulated_gpus = True
    _search.cache_clear()


@functools.cache
def _search() -> list[Gpu]:
    return [gpu for search in _DRIVERS.values() for gpu in search()[0]]


def gpus() -> list[Gpu]:
    with delaying_forks(), _searching:
        return _search()


def cpu(lanes: int = 32) -> Device:
    from gpusync.runtime.cpu.device import cpu_device  # Kept off a GPU user's start-up.

    if lanes not in _CPU_LANES.values():
        raise LaunchError(f"lanes must be 32 or 64, got {lanes!r}")
    with delaying_forks(), _searching:
        return cpu_device(int(lanes))


def devices() -> list[Device]:
    """The devices present, best first: each GPU, then the CPU."""
    return [*(gpu for gpu in gpus() if not (has_simulated_gpus and gpu.platform == "cuda")), cpu()]


def find_gpu(platform: str, ordinal: int) -> Gpu:
    for gpu in gpus():
        if gpu.platform == platform and gpu.ordinal == ordinal:
            return gpu
    present = ", ".join(device.name for device in devices())
    _, reason = _DRIVERS[platform]()
    raise LaunchError(f"there is no usable device {platform}:{ordinal}; this machine has {present}. {reason}")


def find_device(device: object = None) -> Device:
    """The device that a `Device`, a name or a `torch.device` stands for. None means the best one present."""
    if isinstance(device, Device):
        return device
    if device is None:
        return gpus()[0] if gpus() and not has_simulated_gpus else devices()[0]
    name = str(device)
    if name in _CPU_LANES:
        return cpu(_CPU_LANES[name])
    platform, _, ordinal = name.partition(":")
    if platform in _DRIVERS and (ordinal or "0").isdecimal():
        return find_gpu(platform, int(ordinal or 0))
    raise LaunchError(f"{device!r} is no device: give one of gs.devices(), or a name like 'cpu' or 'cuda:0'")
