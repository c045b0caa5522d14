"""Keep Dynamo, the tracer of `torch.compile`, out of gpusync's own functions."""

from collections.abc import Callable

import torch


def hide_from_dynamo(*functions: Callable[..., object]) -> None:
    """Dynamo would otherwise compile these, and all that they call, when compiled code calls them."""
    frames = torch._C._dynamo.eval_frame
    skipped = frames._FrameExecStrategy(frames._FrameAction.SKIP, frames._FrameAction.SKIP)
    for function in functions:
        frames.set_code_exec_strategy(function.__code__, skipped)
