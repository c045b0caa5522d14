"""Give torch CUDA tensors on the simulated GPUs. Its wheels hold no PTX, so its own kernels cannot run."""

from __future__ import annotations

import functools
import importlib
import os
import re
from types import ModuleType
from typing import Any

from gpusync.ir.source import CompileError
from gpusync.loading.import_hooks import after_import
from gpusync.programs.python.client import Client

OLDEST = (2, 7)
_ENVIRONMENT = {
    # Each tensor is then an allocation of its own, with its own bounds and unset bytes.
    "PYTORCH_NO_CUDA_MEMORY_CACHING": "1",
    "PYTORCH_NVML_BASED_CUDA_CHECK": "0",
}
_ALLOCATOR_SETTINGS = ("PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF")


def adapt(client: Client) -> None:
    os.environ.update(_ENVIRONMENT)
    for name in _ALLOCATOR_SETTINGS:
        os.environ.pop(name, None)
    after_import("torch", functools.partial(_adapt_operators, client))
    after_import("torch.utils.cpp_extension", functools.partial(_adapt_extensions, client))


def _adapt_operators(client: Client, torch: ModuleType) -> None:
    if tuple(map(int, re.findall(r"\d+", torch.__version__)[:2])) < OLDEST:
        oldest = ".".join(map(str, OLDEST))
        raise CompileError(f"gpusync cannot run torch {torch.__version__}", fix=f"install {oldest} or later")
    # NVML would count the machine's own GPUs. torch asks the runtime if it fails.
    torch.cuda._device_count_nvml = lambda: -1
    # cuDNN's operators have no implementation on the CPU.
    torch.backends.cudnn.enabled = False
    importlib.import_module("gpusync.programs.python.torch_operators").replace_kernels(client)


def _adapt_extensions(client: Client, extensions: Any) -> None:
    """An extension that is built on the spot gets PTX and lines, and links with the glue."""

    def architectures(flags: list[str] | None = None) -> list[str]:
        major, minor = extensions.torch.cuda.get_device_capability()
        named = re.findall(r"(?:compute|sm)_(\d+[af]?)", " ".join(flags or ())) or [f"{major}{minor}"]
        return ["-lineinfo", *(f"-gencode=arch=compute_{each},code=compute_{each}" for each in set(named))]

    extensions._get_cuda_arch_flags = architectures
    os.environ["LIBRARY_PATH"] = os.pathsep.join(
        filter(None, [os.environ.get("LIBRARY_PATH"), str(client.libraries)])
    )
