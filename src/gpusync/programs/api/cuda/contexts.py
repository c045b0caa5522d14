"""Contexts, and each host thread's stack of them, which the runtime and the driver share.

Here the contexts of one GPU share a default stream and device-wide waits, which on a real GPU they do not.
That adds no ordering as long as only one context has work at a time, so a program that has work in two at
once is stopped.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

from gpusync.programs.device import allocation
from gpusync.programs.device.device import Device
from gpusync.programs.device.host.threads import resolved
from gpusync.programs.device.memory import Block
from gpusync.programs.device.work import Blocking, call_name
from gpusync.programs.errors import Error, NotModelled, require
from gpusync.programs.process.child import Request


@dataclass(eq=False)
class Context:
    gpu: int
    flags: int = 0
    is_active: bool = True
    retains: int = 0
    """For a primary context, how often the program has retained it and not released it."""
    serves_runtime: bool = False
    """Whether the runtime holds it too."""


class Contexts:
    def __init__(self, device: Device) -> None:
        self._device = device
        self._primaries = [Context(gpu, is_active=False) for gpu in device.gpus.numbers]
        self._stacks: defaultdict[int, list[Context]] = defaultdict(list)
        self._last_used: dict[int, Context] = {}
        """The context that was last used on each GPU."""
        self._owners: dict[Block, Context] = {}
        """The context of each block that was allocated before its GPU last changed contexts."""
        self.is_initialised = False

    def primary(self, gpu: int) -> Context:
        self._device.gpus.check(gpu)
        return self._primaries[gpu]

    def top(self, thread: int) -> Context | None:
        return self._stacks[thread][-1] if self._stacks[thread] else None

    def push(self, thread: int, context: Context) -> None:
        self._stacks[thread].append(context)
        self._device.gpus.select(thread, context.gpu)

    def pop(self, thread: int) -> Context | None:
        popped = self._stacks[thread].pop() if self._stacks[thread] else None
        if context := self.top(thread):
            self._device.gpus.select(thread, context.gpu)
        return popped

    def set_current(self, thread: int, context: Context | None) -> None:
        self.pop(thread)
        if context:
            self.push(thread, context)

    def bind(self, thread: int) -> None:
        """Give a thread with no context its GPU's primary one, as any call of the runtime does."""
        primary = self._primaries[self._device.gpus.current(thread)]
        if not self._stacks[thread]:
            self.push(thread, primary)
        if self.top(thread) is primary:
            primary.is_active = primary.serves_runtime = True

    def current(self, request: Request) -> Context:
        context = self.top(request.thread)
        require(context, Error.INVALID_CONTEXT)
        assert context
        return self.use(context, request)

    def use(self, context: Context, request: Request) -> Context:
        require(context.is_active, Error.CONTEXT_DESTROYED)
        last = self._last_used.setdefault(context.gpu, context)
        if last is not context:
            if last.is_active and resolved(self._device.streams.everything([context.gpu])):
                raise NotModelled(
                    f"the program calls {call_name(request)}{self._device.wording.where(request)} while "
                    "another context of that GPU has work that was not waited for, which is not covered"
                )
            self._owners = {block: self.owner(block) for block in self._device.memory.live.values()}
            self._last_used[context.gpu] = context
        return context

    def owner(self, block: Block) -> Context:
        return self._owners.get(block) or self._last_used.get(block.owner) or self._primaries[block.owner]

    def destroy(self, context: Context, request: Request) -> Blocking[None]:
        """Wait for a context's work and free its memory. A primary context can be made active again."""
        if context.is_active:
            self.use(context, request)
            kept = {block for block, owner in self._owners.items() if owner is not context}
            yield from allocation.reset(self._device, context.gpu, request, kept)
        context.is_active = context.serves_runtime = False
