"""Build graphs node by node, and instantiate and launch them."""

from __future__ import annotations

from gpusync.programs.api.cuda.copies import planned_3d, planned_flat
from gpusync.programs.api.cuda.kernels import planned_launch
from gpusync.programs.api.cuda.runtime import Runtime
from gpusync.programs.api.cuda.table import covers, kernel_at
from gpusync.programs.device.copies import plan_fill
from gpusync.programs.device.graphs import Executable, Graph, Node
from gpusync.programs.device.streams import Stream
from gpusync.programs.device.work import Action, Blocking, Box, HostCall
from gpusync.programs.errors import require
from gpusync.programs.process.child import as_int
from gpusync.runtime.device import Geometry

_KERNEL_NODE = "Q7IQ"
"""cudaKernelNodeParams: the function, the grid, the block, the shared bytes and the arguments."""
_MEMSET_NODE = "2Q2I2Q"
"""cudaMemsetParams: the address, the pitch, the value and its size, the width and the height."""


@covers("cudaGraphCreate")
def create(runtime: Runtime, out: int) -> None:
    runtime.hand_out(out, Graph())


def add_node(runtime: Runtime, action: Action | None) -> None:
    """Every cudaGraphAdd...Node starts with the same four arguments. The node runs on the current GPU."""
    out, handle, dependencies, count = runtime.request.words[:4]
    graph = runtime.find(handle, Graph)
    after = [runtime.find(each, Node) for each in runtime.process.unpack(f"{count}Q", dependencies)]
    require(out and all(node in graph.nodes for node in after))
    runtime.hand_out(out, graph.add(Node(action, runtime.request, runtime.gpu, after)))


@covers("cudaGraphAddEmptyNode")
def add_empty(runtime: Runtime) -> None:
    add_node(runtime, None)


@covers("cudaGraphAddKernelNode")
def add_kernel(runtime: Runtime) -> None:
    function, *sizes, shared_bytes, arguments = runtime.process.unpack(_KERNEL_NODE, runtime.request.words[4])
    geometry = Geometry(tuple(sizes[:3]), tuple(sizes[3:]), shared_bytes)
    add_node(runtime, planned_launch(runtime, kernel_at(runtime, function), geometry, arguments))


@covers("cudaGraphAddMemcpyNode")
def add_copy(runtime: Runtime) -> None:
    add_node(runtime, planned_3d(runtime, runtime.request.words[4]))


@covers("cudaGraphAddMemcpyNode1D")
def add_flat_copy(runtime: Runtime) -> None:
    target, source, size, direction = runtime.request.words[4:8]
    add_node(runtime, planned_flat(runtime, target, source, size, as_int(direction)))


@covers("cudaGraphAddMemsetNode")
def add_memset(runtime: Runtime) -> None:
    add_fill(runtime, *runtime.process.unpack(_MEMSET_NODE, runtime.request.words[4]))


def add_fill(
    runtime: Runtime, address: int, pitch: int, value: int, size: int, width: int, height: int
) -> None:
    require(size in (1, 2, 4))
    box, pattern = Box(address, (width * size, height, 1), pitch), value.to_bytes(4, "little")[:size]
    add_node(runtime, plan_fill(runtime.device, box, pattern, runtime.request))


@covers("cudaGraphAddHostNode")
def add_host(runtime: Runtime) -> None:
    function, data = runtime.process.unpack("2Q", runtime.request.words[4])
    require(function)
    add_node(runtime, HostCall(function, (data,)))


@covers("cudaGraphClone cuGraphClone")
def clone(runtime: Runtime, out: int, graph: int) -> None:
    runtime.hand_out(out, runtime.find(graph, Graph).clone())


@covers("cudaGraphInstantiate cudaGraphInstantiateWithFlags cuGraphInstantiateWithFlags")
def instantiate(runtime: Runtime, out: int, graph: int) -> None:
    runtime.check_safe()
    runtime.hand_out(out, Executable(runtime.find(graph, Graph)))


@covers("cudaGraphLaunch cuGraphLaunch")
def launch_graph(runtime: Runtime, executable: int, stream: Stream) -> Blocking[None]:
    return runtime.device.launch_graph(runtime.find(executable, Executable), stream, runtime.request)


@covers("cudaGraphUpload cuGraphUpload")
def upload(runtime: Runtime, executable: int, stream: Stream) -> None:
    runtime.device.upload_graph(runtime.find(executable, Executable), stream, runtime.request)


@covers("cudaGraphDestroy cuGraphDestroy")
def destroy(runtime: Runtime, graph: int) -> None:
    runtime.destroy(graph, Graph)


@covers("cudaGraphExecDestroy cuGraphExecDestroy")
def destroy_executable(runtime: Runtime, executable: int) -> None:
    runtime.check_safe()
    runtime.destroy(executable, Executable)
