"""Declare a call of CUDA or HIP as a Python function, whose annotations say how to read its arguments."""

from __future__ import annotations

import functools
import re
import typing
from collections.abc import Callable, Generator, Iterator
from typing import Any, NewType, TypeVar

from gpusync.programs.api.cuda.codes import CODES, IN_THE_DRIVER, STATUSES, Code, Status
from gpusync.programs.api.cuda.contexts import Context
from gpusync.programs.api.cuda.rejections import drops_result
from gpusync.programs.api.cuda.runtime import Runtime
from gpusync.programs.device.code.modules import Kernel
from gpusync.programs.device.memory import Pool
from gpusync.programs.device.streams import Event, Stream
from gpusync.programs.device.work import Blocking, call_name
from gpusync.programs.errors import Error, Refused, require
from gpusync.programs.process.child import BadAddress, as_int
from gpusync.programs.process.glue import LINKED_BINARY, namesake
from gpusync.runtime.device import Sizes

Int = NewType("Int", int)
"""32 bits. A plain `int` is a pointer or a size."""
Result = int | None | Blocking[None]
Handler = TypeVar("Handler", bound=Callable[..., Result])
Reader = Callable[[Runtime, Iterator[int]], object]

HANDLERS: dict[str, Callable[..., Result]] = {}
_SUFFIX = re.compile(rf"(_ptds|_ptsz|_spt)?$|(?<={LINKED_BINARY}).*")
_ALWAYS_WORK = re.compile(
    r"__cuda(?!Launch)|\w+(GetError|LastError|GetStatus)|cudaDeviceReset|gpusync(Report|Pause|Locate|Free)"
    r"|cu(Init|Device|Driver|GetProc|TensorMap|Ctx(Create|Destroy|\w+Current|GetDevice))"
)
"""The calls that a failed kernel does not affect."""
_CLEAN_UP = re.compile(r"\w+(Free|Destroy|Unload|[GS]etDevice)")
"""The calls that a failed kernel does not affect in Python, where a failing destructor ends the process."""
_BEFORE_INIT = re.compile(r"cu(Init|GetError|GetProc|DriverGetVersion|TensorMap)")
"""The driver's calls that need no cuInit."""
_MAKE_NO_CONTEXT = re.compile(
    r"__cuda(?!Launch)|gpusync(?!\w+Operator)|\w+(Error|Version|Status|PCIBusId|EntryPoint)|cuda(Get|Set|Init|Choose)Device"
    r"|cudaDevice(Get(P2P)?Attribute|CanAccessPeer|Reset)"
)
"""The runtime's calls that need no context. All others give a thread without one its GPU's primary one."""


def kernel_at(runtime: Runtime, function: int, gpu: int | None = None) -> Kernel:
    """The kernel of a host stub or a handle, on the given GPU or else on the current one."""
    require(runtime.modules.has_kernel(function), Error.INVALID_KERNEL)
    return runtime.modules.kernel(function, runtime.gpu if gpu is None else gpu)


def _sizes(runtime: Runtime, words: Iterator[int]) -> Sizes:
    y, x = divmod(next(words), 1 << 32)
    return x, y, next(words) % (1 << 32)


_READERS: dict[Any, Reader] = {
    int: lambda runtime, words: next(words),
    Int: lambda runtime, words: as_int(next(words)),
    Sizes: _sizes,
    Stream: lambda runtime, words: runtime.stream(next(words)),
    Event: lambda runtime, words: runtime.find(next(words), Event),
    Pool: lambda runtime, words: runtime.find(next(words), Pool),
    Context: lambda runtime, words: runtime.find(next(words), Context, Error.INVALID_CONTEXT),
    Kernel: lambda runtime, words: kernel_at(runtime, next(words)),
}


def covers(names: str) -> Callable[[Handler], Handler]:
    """Register a handler for the calls in `names`. It takes the `Runtime` and the call's first arguments.

    A handler returns None for success, an int as the call's result, or a generator that yields what the call
    has to wait for. A name also stands for each of its versions, such as `_v2`, that has no handler of its
    own.
    """

    def register(handler: Handler) -> Handler:
        HANDLERS.update(dict.fromkeys(names.split(), handler))
        return handler

    return register


@functools.cache
def readers_of(handler: Callable[..., Result]) -> list[Reader]:
    _, *types, _ = typing.get_type_hints(handler).values()
    return [_READERS[type_] for type_ in types]


def is_covered(function: str) -> bool:
    """Whether this exact version of a call has a handler among the modules that have been imported."""
    return _SUFFIX.sub("", function) in HANDLERS


def serve(runtime: Runtime) -> Blocking[int]:
    """Carry out `runtime.request`, and give the value that the call returns."""
    name = _SUFFIX.sub("", runtime.request.function)
    if name not in HANDLERS and (name := call_name(runtime.request)) not in HANDLERS:
        raise runtime.not_covered(f"calls {name}")
    # Use the stack of the `<<<...>>>`, which is the user's line. The launch itself is in generated code.
    pushed = runtime.thread.launching if "Launch" in name else None
    if pushed:
        runtime.request, runtime.thread.launching = runtime.request._replace(stack=pushed.stack), None
    try:
        return (yield from _call(runtime, name))
    except BadAddress as error:
        request = runtime.request
        message = (
            f"{call_name(runtime.request)} is given address {error.address:#x}, where the host has no memory"
        )
        fix = "check the call's pointers and sizes"
        runtime.queue.report(request.stack, lambda: runtime.wording.misuse(request, message, fix, None))
        return _fail(runtime, Refused(Error.INVALID_VALUE), has_result=not pushed)
    except Refused as refused:
        return _fail(runtime, refused, has_result=not pushed)


def refuse(runtime: Runtime) -> int:
    """The result of a call that was under way when the check stopped."""
    return _code(runtime, Error.STOPPED)[1]


def _call(runtime: Runtime, name: str) -> Blocking[int]:
    handler, name = HANDLERS[name], namesake(name)
    is_affected = not _ALWAYS_WORK.match(name) and not (runtime.is_python and _CLEAN_UP.match(name))
    if runtime.sticky_error and is_affected:
        raise Refused(runtime.sticky_error)
    if runtime.is_driver_call:
        require(runtime.contexts.is_initialised or _BEFORE_INIT.match(name), Error.NOT_INITIALISED)
    elif not name.startswith(("__cuda", "gpusync")):
        runtime.contexts.is_initialised = True
    if not runtime.is_driver_call and not _MAKE_NO_CONTEXT.match(name):
        runtime.context()
    words = iter(runtime.request.words)
    result = handler(runtime, *[read(runtime, words) for read in readers_of(handler)])
    if not isinstance(result, Generator):
        return result or 0
    for wait in result:
        if wait.works:
            yield wait
        runtime.flush()
        if is_affected:
            runtime.raise_failure()
    return 0


def _code(runtime: Runtime, error: Error) -> tuple[Code, int]:
    """An error's name and number, in the API that was called. Only the runtime keeps it as the last error."""
    if runtime.request.function.startswith("cublas"):
        status = STATUSES.get(error, Status.EXECUTION_FAILED)
        return Code(f"CUBLAS_STATUS_{status.name}"), status
    if runtime.is_driver_call:
        number = runtime.number(CODES[IN_THE_DRIVER.get(error, error)])
        return Code(runtime.header.driver.name("cudaError_enum", number)), number
    runtime.thread.last_error = CODES[error]
    number = runtime.number(CODES[error])
    return Code(runtime.error_name(number)), number


def _fail(runtime: Runtime, refused: Refused, has_result: bool) -> int:
    """The error's number. The failure is noted for the report, unless a failed kernel caused it."""
    request, (code, number) = runtime.request, _code(runtime, refused.error)
    is_launch, key = "Launch" in request.function, (request.function, refused.error)
    # Programs call it until it fails, to count the parameters.
    is_probe = request.function.endswith("GetParamInfo")
    if (is_launch or key not in runtime.remarks) and not runtime.sticky_error and not is_probe:
        what = "a launch" if is_launch else call_name(request)
        failure = f"{what}{runtime.wording.where(request)} failed with {code.name}"
        if refused.reason:
            failure += f" ({refused.reason})" if is_launch else f": {refused.reason}"
        runtime.remarks.setdefault(key, failure)
        if is_launch and (not has_result or drops_result(runtime.wording.line(request))):
            runtime.rejections.add(request.thread, number, failure)
    return number
