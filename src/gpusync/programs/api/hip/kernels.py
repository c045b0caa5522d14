"""Launch kernels on one GPU or several, and add them to graphs."""

from __future__ import annotations

import struct

from gpusync.programs.api.cuda import graphs
from gpusync.programs.api.cuda.driver.launches import potential_block_size
from gpusync.programs.api.cuda.kernels import Configuration, issue_launch, planned_launch
from gpusync.programs.api.cuda.runtime import Runtime
from gpusync.programs.api.cuda.table import Int, covers, kernel_at
from gpusync.programs.device.code.modules import Kernel
from gpusync.programs.device.streams import Event, Stream
from gpusync.programs.errors import Error, require
from gpusync.runtime.device import Geometry, Sizes

_LAUNCH = struct.Struct("Q6I3Q")
"""hipLaunchParams: the function, the grid, the block, the arguments, the shared bytes and the stream."""
_NO_PRE_SYNC, _NO_POST_SYNC = 1, 2
_KERNEL_NODE = "3I2Q3IQI"
"""hipKernelNodeParams: the block, `extra`, the function, the grid, the arguments and the shared bytes."""
_MEMSET_NODE = "QI2QIQ"
"""hipMemsetParams: the address, the value's size, the height, the pitch, the value and the width."""
_DYNAMIC_BYTES, _CARVEOUT = 8, 9


@covers("__hipRegisterManagedVar")
def register_managed(runtime: Runtime, handle: int, pointer: int, _: int, name: int) -> None:
    """Place the variable at once, since the host may use it before any other call."""
    unit, symbol = runtime.modules.named(handle, name)
    runtime.put(pointer, "Q", runtime.modules.block(unit, symbol, 0).address)


@covers("hipLaunchKernel hipLaunchCooperativeKernel")
def launch_kernel(
    runtime: Runtime, function: int, grid: Sizes, block: Sizes, arguments: int, shared: Int, stream: Stream
) -> None:
    """The kernel runs on its stream's GPU, whichever is current."""
    geometry = Geometry(
        grid, block, shared % (1 << 32), cooperative="Cooperative" in runtime.request.function
    )
    issue_launch(
        runtime, kernel_at(runtime, function, stream.gpu), Configuration(geometry, stream), arguments
    )


@covers("hipExtLaunchKernel")
def launch_between_events(
    runtime: Runtime,
    function: int,
    grid: Sizes,
    block: Sizes,
    arguments: int,
    shared: Int,
    stream: Stream,
    start: int,
    stop: int,
    flags: Int,
) -> None:
    if flags:
        raise runtime.not_covered("launches with hipExtAnyOrderLaunch")
    if start:
        runtime.device.record(runtime.find(start, Event), stream, runtime.request)
    launch_kernel(runtime, function, grid, block, arguments, shared, stream)
    if stop:
        runtime.device.record(runtime.find(stop, Event), stream, runtime.request)


@covers("hipLaunchCooperativeKernelMultiDevice hipExtLaunchMultiKernelMultiDevice")
def launch_on_several(runtime: Runtime, launches: int, count: Int, flags: Int) -> None:
    """Unless the flags say otherwise, the streams wait for each other before and after the launches."""
    require(launches and 0 < count <= len(runtime.device.gpus.numbers))
    rows = list(_LAUNCH.iter_unpack(runtime.process.read(launches, count * _LAUNCH.size)))
    streams = [runtime.stream(row[-1]) for row in rows]
    require(len({stream.gpu for stream in streams}) == count, Error.INVALID_GPU)
    if not flags & _NO_PRE_SYNC:
        _meet(runtime, streams)
    for (function, x, y, z, *block, arguments, shared, _), stream in zip(rows, streams, strict=True):
        launch_kernel(runtime, function, (x, y, z), (block[0], block[1], block[2]), arguments, shared, stream)
    if not flags & _NO_POST_SYNC:
        _meet(runtime, streams)


def _meet(runtime: Runtime, streams: list[Stream]) -> None:
    """Order each stream's later work after the earlier work of all of them."""
    events = [Event(stream.gpu, is_timed=False) for stream in streams]
    for event, stream in zip(events, streams, strict=True):
        runtime.device.record(event, stream, runtime.request)
    for stream in streams:
        for event in events:
            runtime.device.wait_for(event, stream, runtime.request)


@covers("hipFuncSetAttribute")
def set_attribute(runtime: Runtime, kernel: Kernel, attribute: Int, value: Int) -> None:
    """A kernel may have all the shared memory without asking."""
    require(attribute in (_DYNAMIC_BYTES, _CARVEOUT))
    require(-1 <= value <= (100 if attribute == _CARVEOUT else kernel.most_dynamic_bytes))


@covers(
    "hipOccupancyMaxPotentialBlockSize hipModuleOccupancyMaxPotentialBlockSize "
    "hipModuleOccupancyMaxPotentialBlockSizeWithFlags"
)
def block_size(runtime: Runtime, blocks: int, threads: int, kernel: Kernel, shared: int, most: Int) -> None:
    potential_block_size(runtime, blocks, threads, kernel, 0, shared, most)


@covers("hipGraphAddKernelNode")
def add_kernel(runtime: Runtime) -> None:
    *block, extra, function, x, y, z, arguments, shared = runtime.process.unpack(
        _KERNEL_NODE, runtime.request.words[4]
    )
    if extra:
        raise runtime.not_covered("gives a kernel node its arguments through `extra`")
    geometry = Geometry((x, y, z), (block[0], block[1], block[2]), shared)
    graphs.add_node(runtime, planned_launch(runtime, kernel_at(runtime, function), geometry, arguments))


@covers("hipGraphAddMemsetNode")
def add_memset(runtime: Runtime) -> None:
    address, size, height, pitch, value, width = runtime.process.unpack(
        _MEMSET_NODE, runtime.request.words[4]
    )
    graphs.add_fill(runtime, address, pitch, value, size, width, height)
