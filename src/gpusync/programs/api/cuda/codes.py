"""CUDA's names for the device's errors, and what programs print for them."""

from __future__ import annotations

from enum import IntEnum
from typing import NamedTuple

from gpusync.programs.errors import Error


class Code(NamedTuple):
    name: str
    message: str = ""
    """What cudaGetErrorString gives. An error that has no message here is given its name."""


SUCCESS = Code("cudaSuccess", "no error")
NOT_READY = Code("cudaErrorNotReady", "device not ready")
CODES = {
    Error.INVALID_VALUE: Code("cudaErrorInvalidValue", "invalid argument"),
    Error.INVALID_HANDLE: Code("cudaErrorInvalidResourceHandle", "invalid resource handle"),
    Error.INVALID_GPU: Code("cudaErrorInvalidDevice", "invalid device ordinal"),
    Error.INVALID_KERNEL: Code("cudaErrorInvalidDeviceFunction", "invalid device function"),
    Error.INVALID_SYMBOL: Code("cudaErrorInvalidSymbol", "invalid device symbol"),
    Error.INVALID_PITCH: Code("cudaErrorInvalidPitchValue", "invalid pitch argument"),
    Error.INVALID_DIRECTION: Code("cudaErrorInvalidMemcpyDirection", "invalid copy direction for memcpy"),
    Error.INVALID_CLUSTER: Code("cudaErrorInvalidClusterSize"),
    Error.INVALID_CONTEXT: Code("cudaErrorDeviceUninitialized", "invalid device context"),
    Error.CONTEXT_DESTROYED: Code("cudaErrorContextIsDestroyed", "context is destroyed"),
    Error.NOT_INITIALISED: Code("cudaErrorInitializationError", "initialization error"),
    Error.INVALID_IMAGE: Code("cudaErrorInvalidKernelImage", "device kernel image is invalid"),
    Error.INVALID_PTX: Code("cudaErrorInvalidPtx", "a PTX JIT compilation failed"),
    Error.FILE_NOT_FOUND: Code("cudaErrorFileNotFound", "file not found"),
    Error.NOT_FOUND: Code("cudaErrorSymbolNotFound", "named symbol not found"),
    Error.NOT_SUPPORTED: Code("cudaErrorNotSupported", "operation not supported"),
    Error.ILLEGAL_STATE: Code(
        "cudaErrorIllegalState", "the operation cannot be performed in the present state"
    ),
    Error.MISSING_CONFIGURATION: Code("cudaErrorMissingConfiguration"),
    Error.UNSUPPORTED_LIMIT: Code("cudaErrorUnsupportedLimit"),
    Error.OUT_OF_MEMORY: Code("cudaErrorMemoryAllocation", "out of memory"),
    Error.ALREADY_REGISTERED: Code("cudaErrorHostMemoryAlreadyRegistered"),
    Error.NOT_REGISTERED: Code("cudaErrorHostMemoryNotRegistered"),
    Error.COOPERATIVE_TOO_LARGE: Code(
        "cudaErrorCooperativeLaunchTooLarge", "too many blocks in cooperative launch"
    ),
    Error.KERNEL_ASSERTED: Code("cudaErrorAssert", "device-side assert triggered"),
    Error.KERNEL_TRAPPED: Code("cudaErrorLaunchFailure", "unspecified launch failure"),
    Error.STOPPED: Code("cudaErrorUnknown", "unknown error"),
    Error.PEER_UNSUPPORTED: Code(
        "cudaErrorPeerAccessUnsupported", "peer access is not supported between these two devices"
    ),
    Error.PEER_ALREADY_ENABLED: Code("cudaErrorPeerAccessAlreadyEnabled", "peer access is already enabled"),
    Error.PEER_NOT_ENABLED: Code("cudaErrorPeerAccessNotEnabled", "peer access has not been enabled"),
    Error.CAPTURE_UNSUPPORTED: Code(
        "cudaErrorStreamCaptureUnsupported", "operation not permitted when stream is capturing"
    ),
    Error.CAPTURE_INVALIDATED: Code(
        "cudaErrorStreamCaptureInvalidated", "operation failed due to a previous error during capture"
    ),
    Error.CAPTURE_MERGE: Code(
        "cudaErrorStreamCaptureMerge", "operation would result in a merge of separate capture sequences"
    ),
    Error.CAPTURE_UNMATCHED: Code(
        "cudaErrorStreamCaptureUnmatched", "capture was not ended in the same stream as it began"
    ),
    Error.CAPTURE_UNJOINED: Code("cudaErrorStreamCaptureUnjoined", "capturing stream has unjoined work"),
    Error.CAPTURE_ISOLATION: Code(
        "cudaErrorStreamCaptureIsolation", "dependency created on uncaptured work in another stream"
    ),
    Error.CAPTURE_IMPLICIT: Code(
        "cudaErrorStreamCaptureImplicit",
        "operation would make the legacy stream depend on a capturing blocking stream",
    ),
    Error.CAPTURE_WRONG_THREAD: Code(
        "cudaErrorStreamCaptureWrongThread",
        "attempt to terminate a thread-local capture sequence from another thread",
    ),
    Error.CAPTURED_EVENT: Code(
        "cudaErrorCapturedEvent", "operation not permitted on an event last recorded in a capturing stream"
    ),
}
IN_THE_DRIVER = {
    Error.INVALID_KERNEL: Error.INVALID_HANDLE,
    Error.INVALID_PITCH: Error.INVALID_VALUE,
    Error.INVALID_DIRECTION: Error.INVALID_VALUE,
}
"""The replacements for the errors that the driver lacks. All others have the runtime's numbers."""
MESSAGES = {
    code.name: code.message or code.name
    for code in (
        SUCCESS,
        NOT_READY,
        Code("cudaErrorInvalidConfiguration", "invalid configuration argument"),
        *CODES.values(),
    )
}


class Status(IntEnum):
    """cublasStatus_t."""

    SUCCESS = 0
    NOT_INITIALIZED = 1
    ALLOC_FAILED = 3
    INVALID_VALUE = 7
    ARCH_MISMATCH = 8
    MAPPING_ERROR = 11
    EXECUTION_FAILED = 13
    INTERNAL_ERROR = 14
    NOT_SUPPORTED = 15
    LICENSE_ERROR = 16


STATUSES = {
    Error.INVALID_VALUE: Status.INVALID_VALUE,
    Error.INVALID_PITCH: Status.INVALID_VALUE,
    Error.NOT_INITIALISED: Status.NOT_INITIALIZED,
    Error.NOT_SUPPORTED: Status.NOT_SUPPORTED,
}
"""To cuBLAS, any other error is a failure to execute."""
