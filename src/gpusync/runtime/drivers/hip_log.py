"""Read what AMD kernels have printed, and why one failed, from the log of `targets.amdgpu.log`."""

from __future__ import annotations

import atexit
import ctypes
import sys
import threading
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from gpusync.ir.attributes import FailureKind
from gpusync.ir.program import Instruction
from gpusync.runtime.device import DeviceError
from gpusync.runtime.drivers.gpu import Gpu
from gpusync.targets.amdgpu.log import ALARM, FAILURE, PRINTS, STOPPING, USED, WORD, WORDS
from gpusync.targets.cpu.messages import message

Words = NDArray[np.uint64]


class Log:
    """One GPU's log, which all its kernels share, so that their lines keep their order."""

    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu
        self._messages: list[Instruction] = []
        self.lock = threading.RLock()
        """This lock is held while launching a kernel that writes to the log, and while draining the log."""
        self.address = gpu.allocate(WORD * WORDS, mapped=False)
        self.alarm = ctypes.c_uint64.from_address(gpu.allocate(WORD, mapped=True))
        """A word of mapped memory that a failing kernel sets, so the host sees the failure without a copy."""
        self._clear(WORDS)
        atexit.register(gpu.synchronize)

    def register(self, messages: Sequence[Instruction]) -> int:
        """Add a kernel's print and failure instructions, and return the first one's number in the log."""
        with self.lock:
            self._messages += messages
            return len(self._messages) - len(messages) + 1

    def drain(self) -> None:
        """Show what was printed, and raise what failed. The GPU must be idle."""
        header = self._read(PRINTS)
        if not header[USED] and not header[STOPPING]:
            return
        words = self._read(min(WORDS, PRINTS + int(header[USED])))
        self._clear(len(words))
        self._show(words[PRINTS:], int(header[USED]))
        if header[FAILURE]:
            failure, text = self._record(header, FAILURE)
            at = failure.span.user
            kind = AssertionError if failure.attribute is FailureKind.ASSERT else DeviceError
            raise kind(f"{at}: {text or 'assertion failed'}\n{at.excerpt()}".rstrip())

    def _show(self, words: Words, asked: int) -> None:
        start = 0
        while start < len(words) and words[start]:
            site, text = self._record(words, start)
            sys.stdout.write(text)
            start += 1 + len(site.operands)
        if start < asked:
            print(f"gpusync: {self._gpu} printed more than its log holds; the rest is lost", file=sys.stderr)

    def _record(self, words: Words, start: int) -> tuple[Instruction, str]:
        site = self._messages[int(words[start]) - 1]
        return site, message(site, words.ctypes.data + WORD * (start + 1))

    def _read(self, count: int) -> Words:
        words = np.empty(count, np.uint64)
        self._gpu.copy(words.ctypes.data, self.address, words.nbytes)
        return words

    def _clear(self, count: int) -> None:
        words = np.zeros(count, np.uint64)
        words[ALARM] = ctypes.addressof(self.alarm)
        self._gpu.copy(self.address, words.ctypes.data, words.nbytes)
        self.alarm.value = 0
