"""Load modules from LLVM's bitcode, and launch their kernels."""

from __future__ import annotations

import itertools

from gpusync.frontends.llvm.module import LlvmModule
from gpusync.ir.source import CompileError
from gpusync.loading.compilers.inlining import inlined
from gpusync.programs.api.cuda.driver import launches
from gpusync.programs.api.cuda.driver.modules import Module, image_in, path_at
from gpusync.programs.api.cuda.runtime import Runtime
from gpusync.programs.api.cuda.table import covers
from gpusync.programs.device.work import call_name
from gpusync.programs.errors import NotModelled, require
from gpusync.programs.process.descriptions import NO_DESCRIPTION

_BITCODE = b"BC\xc0\xde"
_STRING_TABLE = 23
"""The id of the block that ends a file of bitcode."""
_LAUNCH_PARAM_END = 3


def _load(runtime: Runtime, out: int, image: bytes, file: str) -> None:
    where, gpu = runtime.wording.where(runtime.request), runtime.rules.name
    if not image.startswith(_BITCODE):
        raise NotModelled(
            f"{call_name(runtime.request)}{where} is given machine code; load bitcode in its place, as from "
            f"`hipcc --offload-arch={gpu} --offload-device-only --no-gpu-bundle-output -emit-llvm -g -c`"
        )
    module = LlvmModule(inlined(image), file)
    if module.target != gpu:
        raise CompileError(f"the program loads code for {module.target}{where}, and its GPU is {gpu}")
    runtime.hand_out(out, Module(runtime.modules.add_loaded(module, NO_DESCRIPTION), module))


@covers("hipModuleLoad")
def load_file(runtime: Runtime, out: int, name: int) -> None:
    path = path_at(runtime, name)
    _load(runtime, out, image_in(path), str(path))


@covers("hipModuleLoadData hipModuleLoadDataEx")
def load_data(runtime: Runtime, out: int, address: int) -> None:
    """The image comes with no size, so add up its blocks, each of which starts with its id and length."""
    require(address)
    size = len(_BITCODE)
    for _ in itertools.count() if runtime.process.read(address, size) == _BITCODE else ():
        start, words = runtime.process.unpack("2I", address + size)
        require(start & 3 == 1)
        size += 8 + 4 * words
        if start >> 2 & 0xFF == _STRING_TABLE:
            break
    _load(runtime, out, runtime.process.read(address, size), "<a loaded module>")


@covers("hipModuleLaunchKernel hipModuleLaunchCooperativeKernel")
def launch(runtime: Runtime, function: int) -> None:
    launches.launch_module_kernel(runtime, function, _LAUNCH_PARAM_END)
