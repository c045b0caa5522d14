"""One build of a module, with the state of its variables on each device."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from gpusync.forks import delaying_forks
from gpusync.frontends.module import Module
from gpusync.loading.edited.files import Files, Rebuild, Variation
from gpusync.loading.folded import SecondModule
from gpusync.runtime.arrays.retention import synchronize
from gpusync.runtime.device import Device, LaunchError
from gpusync.runtime.drivers.errors import NewerPtxError
from gpusync.targets.cpu.variables import MODULE_MEMORY

if TYPE_CHECKING:
    from gpusync.runtime.drivers.cuda_driver import CudaGpu


class Image:
    """NVIDIA's driver loads the module's text once for each GPU, so its kernels share their variables."""

    def __init__(
        self,
        module: Module,
        rebuild: Rebuild | None = None,
        second: SecondModule | None = None,
        varied: Callable[[Variation, Files], str] | None = None,
    ) -> None:
        self.module = module
        self.rebuild = rebuild
        self.second = second
        self.varied = varied
        """Like `rebuild`, for a module from clang, which can also be optimised or built for another chip."""
        self.on_gpus: dict[Device, Any] = {}
        """The driver's handle for the module, on each GPU that has loaded it."""
        self.written: dict[str, bytes] = {}
        """What the host has written to each variable on all devices, for GPUs that load the module later."""
        self._loading = threading.RLock()

    def loaded(self, device: Any) -> tuple[CudaGpu, Any]:
        """The GPU, and its driver's handle for the module, which is loaded on first use."""
        if device.platform != "cuda":
            raise LaunchError(f"PTX runs on NVIDIA GPUs and the CPU, not on {device}")
        with delaying_forks(), self._loading:
            if device not in self.on_gpus:
                self.on_gpus[device] = self._load(device)
                for symbol, data in self.written.items():
                    self.write(symbol, data, device)
        return device, self.on_gpus[device]

    def _load(self, gpu: CudaGpu) -> Any:
        ptx, file = self.module.text.encode(errors="replace"), self.module.file
        try:
            return gpu.load_module(ptx + b"\0", file)
        except NewerPtxError:
            from gpusync.loading.compilers.ptxas import cubin

            # PTX for sm_90a or sm_100f needs that suffix on the GPU's name too.
            arch = f"sm_{gpu.capability}{self.module.target.lstrip('sm_0123456789')}"
            if assembled := cubin(ptx, arch, gpu.driver_version):
                return gpu.load_module(assembled, file)
            raise

    def read(self, symbol: str, device: Device) -> bytes:
        if not device.is_gpu:
            return MODULE_MEMORY.bytes_of(self.module.variable(symbol)).tobytes()
        gpu, handle = self.loaded(device)
        address, size = gpu.variable(handle, symbol)
        data = np.empty(size, np.uint8)
        synchronize(gpu)
        gpu.copy(data.ctypes.data, address, size)
        return data.tobytes()

    def write(self, symbol: str, data: bytes, device: Device | None) -> None:
        """Set a variable's first bytes on one device, or on all, including GPUs not yet in use."""
        source = np.frombuffer(data, np.uint8)
        if device is None or not device.is_gpu:
            MODULE_MEMORY.bytes_of(self.module.variable(symbol))[: len(data)] = source
        with delaying_forks(), self._loading:
            if device is None:
                self.written[symbol] = data + self.written.get(symbol, b"")[len(data) :]
            for each in list(self.on_gpus) if device is None else [device] * device.is_gpu:
                gpu, handle = self.loaded(each)
                synchronize(gpu)
                gpu.copy(gpu.variable(handle, symbol)[0], source.ctypes.data, len(data))
