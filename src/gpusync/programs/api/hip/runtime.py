"""What differs from CUDA in all of HIP's calls: names, properties, coherence, and what copies wait for.

A copy or a memset orders the host wherever the source of HIP's runtime, ROCm's `clr`, waits. HIP's reference
is vaguer than that.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from gpusync.checker.engine.state.codes import Grain
from gpusync.checker.report.findings import Finding
from gpusync.checker.report.report import Report
from gpusync.programs.api.cuda.runtime import Runtime
from gpusync.programs.api.hip.header import HipHeader
from gpusync.programs.device.copies import Side, side, sides
from gpusync.programs.device.memory import Kind
from gpusync.programs.device.streams import Stream
from gpusync.programs.device.work import Blocking, Box, Copy, Fill, Wait
from gpusync.targets.amdgpu.chips import CHIPS

_CALL = re.compile(r"(?<=`)cuda[A-Z]\w*(?=`)")
_FEATURES = "hostNativeAtomicSupported cooperativeMultiDeviceLaunch canUseStreamWaitValue fineGrainSupport"
_ALL_BUT_DYNAMIC_PARALLELISM = (1 << 16) - 1
"""The bits of hipDeviceArch_t."""


class HipRuntime(Runtime):
    HEADER = HipHeader
    LEAST_PRIORITY, GREATEST_PRIORITY = 1, -1

    def device_grain(self) -> Grain:
        """AMDGPUUsage has a system fence cover coarse-grained memory on the chips with `buffer_wbl2`."""
        writes_back = any(chip.writes_back_from for chip in CHIPS if chip.name == self.rules.name)
        return Grain.FENCED if writes_back else Grain.COARSE

    def spelled(self, name: str) -> str:
        return re.sub("^cuda", "hip", name)

    def properties(self, gpu: int) -> dict[str, Any]:
        """This includes properties that only attributes give, named as their fields would be."""
        shared = super().properties(gpu)
        return (
            shared
            | dict.fromkeys(_FEATURES.split(), 1)
            | {
                "gcnArchName": self.rules.name.encode(),
                "arch": _ALL_BUT_DYNAMIC_PARALLELISM,
                "maxSharedMemoryPerMultiProcessor": shared["sharedMemPerMultiprocessor"],
                "multiprocessorCount": shared["multiProcessorCount"],
                "physicalMultiProcessorCount": shared["multiProcessorCount"],
                "clockInstructionRate": 1_000_000,
                "wallClockRate": 100_000,
                "numberOfXccs": 1,
            }
        )

    def copy_async(self, copy: Copy, stream: Stream) -> Blocking[None]:
        """The reference calls every copy of pageable memory synchronous, but small uploads are not."""
        work = self.device.issue(stream, copy, self.request)
        if work and side(self.device, copy.target) is Side.PAGEABLE:
            yield Wait([work])

    def copy_sync(self, copy: Copy, stream: Stream, named_gpus: Sequence[int] = ()) -> Blocking[None]:
        """The host waits unless the copy is within one GPU, or is a peer copy."""
        device = self.device
        device.captures.check_uncaptured(stream)
        work = device.issue(stream, copy, self.request)
        assert work and isinstance(copy.source, Box)
        target, source = (device.memory.near(box.address) for box in (copy.target, copy.source))
        if not (target and source) or set(sides(device, copy)) != {Side.DEVICE}:
            yield Wait([work])
        elif target.owner != source.owner and not named_gpus:
            yield Wait([work])
        elif named_gpus and target.owner != stream.gpu:
            device.streams.issue(device.streams.legacy(target.owner), None, self.request, [work])

    def fill_sync(self, fill: Fill) -> Blocking[None]:
        """The host waits unless the memset starts where an allocation of a GPU's own memory does."""
        work, block = (
            self.device.issue(self.stream(), fill, self.request),
            self.memory.live.get(fill.target.address),
        )
        if work and not (block and block.kind is Kind.DEVICE):
            yield Wait([work])

    def take_report(self, limit: str = "", has_failed: bool = False) -> Report:
        report = super().take_report(limit, has_failed)
        findings, waived = ([*map(self._respelled, each)] for each in (report.findings, report.waived))
        return replace(report, findings=findings, waived=waived)

    def _respelled(self, finding: Finding) -> Finding:
        """Change the CUDA calls in a finding's hint to their HIP namesakes."""
        return replace(finding, fix=_CALL.sub(lambda call: self.spelled(call[0]), finding.fix))
