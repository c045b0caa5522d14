"""Turn the CUDA driver's status codes into exceptions that say what to do."""

from __future__ import annotations

from typing import Any

from gpusync.runtime.device import DeviceError, LaunchError

_RESTART = "The GPU is unusable until this process ends."
_FIND = "gs.check, or a launch on NumPy arrays, shows the line."
_UPDATE = "this driver is too old for the kernel's code; update the NVIDIA driver."

_ADVICE: dict[str, tuple[type[Exception], str]] = {
    "ASSERT": (AssertionError, f"an assert failed in a kernel; its line is on standard error. {_RESTART}"),
    "ILLEGAL_ADDRESS": (DeviceError, f"a kernel went outside its arrays. {_FIND} {_RESTART}"),
    "MISALIGNED_ADDRESS": (
        DeviceError,
        f"a kernel made an access not aligned to its size. {_FIND} {_RESTART}",
    ),
    "INVALID_ADDRESS_SPACE": (DeviceError, f"a kernel used an atomic on local memory. {_FIND} {_RESTART}"),
    "ILLEGAL_INSTRUCTION": (DeviceError, f"a kernel misused a lane mask or a barrier. {_FIND} {_RESTART}"),
    "HARDWARE_STACK_ERROR": (DeviceError, f"a kernel overflowed its stack; recurse less deeply. {_RESTART}"),
    "LAUNCH_FAILED": (DeviceError, f"a kernel trapped or went outside its memory. {_FIND} {_RESTART}"),
    "LAUNCH_TIMEOUT": (DeviceError, f"a kernel ran longer than a display's GPU allows; split it. {_RESTART}"),
    "OUT_OF_MEMORY": (MemoryError, "the GPU is out of memory; free some arrays, or torch's or CuPy's cache."),
    "LAUNCH_OUT_OF_RESOURCES": (
        LaunchError,
        "the block needs more registers than there are; use fewer threads.",
    ),
    "COOPERATIVE_LAUNCH_TOO_LARGE": (LaunchError, "the blocks cannot all run at once; launch fewer."),
    "INVALID_CLUSTER_SIZE": (
        LaunchError,
        "this kernel cannot run in clusters of this size; try a smaller one.",
    ),
    "INVALID_HANDLE": (
        LaunchError,
        "the stream was destroyed or is another GPU's; give a live one of this GPU.",
    ),
    "UNSUPPORTED_PTX_VERSION": (DeviceError, _UPDATE),
    "NO_BINARY_FOR_GPU": (DeviceError, "the code was compiled for another GPU; compile it for this one."),
    "INVALID_PTX": (DeviceError, "the driver rejected the kernel's PTX."),
    "JIT_COMPILER_NOT_FOUND": (DeviceError, "the driver's PTX compiler is missing; reinstall the driver."),
    "NOT_INITIALIZED": (DeviceError, "CUDA does not survive a fork; start workers with 'spawn'."),
    "STREAM_CAPTURE_UNSUPPORTED": (
        DeviceError,
        "a graph is being captured; copy and wait outside the capture.",
    ),
    "STREAM_CAPTURE_IMPLICIT": (DeviceError, "a graph is being captured; launch on the capturing stream."),
    "STREAM_CAPTURE_INVALIDATED": (
        DeviceError,
        "an earlier error spoilt the graph's capture; start it again.",
    ),
}


def cuda_error(status: Any, doing: str, log: str = "") -> Exception:
    """An error in a kernel surfaces in whichever call comes next, which is why `doing` comes last."""
    kind, advice = _ADVICE.get(
        status.name.removeprefix("CUDA_ERROR_"), (DeviceError, "the CUDA driver failed.")
    )
    return kind(f"{advice} ({status.name} from {doing})\n{log}".rstrip())
