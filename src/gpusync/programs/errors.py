"""The two ways in which a call can fail: with an error code, or by ending the check."""

from __future__ import annotations

from enum import Enum, auto

from gpusync.ir.source import CompileError
from gpusync.runtime.room import why_no_room

NO_KERNEL = "the program launched no kernel"
INTERRUPTED = "the run was interrupted"


class Error(Enum):
    """Why the device refuses a call. Each API has its own name and number for each."""

    INVALID_VALUE = auto()
    INVALID_HANDLE = auto()
    INVALID_GPU = auto()
    INVALID_KERNEL = auto()
    INVALID_SYMBOL = auto()
    INVALID_PITCH = auto()
    INVALID_DIRECTION = auto()
    INVALID_CLUSTER = auto()
    INVALID_CONTEXT = auto()
    CONTEXT_DESTROYED = auto()
    NOT_INITIALISED = auto()
    INVALID_IMAGE = auto()
    INVALID_PTX = auto()
    FILE_NOT_FOUND = auto()
    NOT_FOUND = auto()
    NOT_SUPPORTED = auto()
    ILLEGAL_STATE = auto()
    MISSING_CONFIGURATION = auto()
    UNSUPPORTED_LIMIT = auto()
    OUT_OF_MEMORY = auto()
    ALREADY_REGISTERED = auto()
    NOT_REGISTERED = auto()
    COOPERATIVE_TOO_LARGE = auto()
    KERNEL_ASSERTED = auto()
    KERNEL_TRAPPED = auto()
    STOPPED = auto()
    PEER_UNSUPPORTED = auto()
    PEER_ALREADY_ENABLED = auto()
    PEER_NOT_ENABLED = auto()
    CAPTURE_UNSUPPORTED = auto()
    CAPTURE_INVALIDATED = auto()
    CAPTURE_MERGE = auto()
    CAPTURE_UNMATCHED = auto()
    CAPTURE_UNJOINED = auto()
    CAPTURE_ISOLATION = auto()
    CAPTURE_IMPLICIT = auto()
    CAPTURE_WRONG_THREAD = auto()
    CAPTURED_EVENT = auto()


class Refused(Exception):
    """The call returns an error code to the program, which goes on."""

    def __init__(self, error: Error, reason: str = "") -> None:
        super().__init__(error.name)
        self.error, self.reason = error, reason


class NotModelled(Exception):
    """The check cannot go on. The message says why."""


def require(condition: object, otherwise: Error = Error.INVALID_VALUE, reason: str = "") -> None:
    if not condition:
        raise Refused(otherwise, reason)


STOPS = (NotModelled, CompileError, MemoryError)
"""The exceptions that stop a check and make its verdict inconclusive."""


def reason_for(error: Exception) -> str:
    return why_no_room(error) if isinstance(error, MemoryError) else str(error)
