"""Load modules and libraries from PTX and fat binaries, link them, and find their kernels and variables."""

from __future__ import annotations

import os
import struct
from dataclasses import dataclass, field
from pathlib import Path

from gpusync.frontends.module import Module as Code
from gpusync.frontends.ptx.module import PtxModule
from gpusync.ir.source import CompileError, remembered
from gpusync.loading import fat_binaries
from gpusync.loading.compilers.nvcc import capability
from gpusync.programs.api.cuda.runtime import Runtime
from gpusync.programs.api.cuda.table import Int, covers
from gpusync.programs.device.code import linking
from gpusync.programs.device.code.modules import Unit
from gpusync.programs.device.work import call_name
from gpusync.programs.errors import Error, NotModelled, Refused, require
from gpusync.programs.process.descriptions import detached

_FAT_BINARY, _ELF = struct.pack("I", fat_binaries.MAGIC), b"\x7fELF"
_LINKABLE = (0, 1, 2)
"""The values of CUjitInputType for a cubin, PTX and a fat binary."""
_LOGS = {3: 4, 5: 6}
"""Maps the CUjit_option of each log's buffer to the option of its size."""
_LAZY_LOADING = 2


@dataclass(eq=False)
class Module:
    """A library is a module too, whose variables each GPU has a copy of."""

    unit: Unit
    code: Code
    functions: dict[str, int] = field(default_factory=dict)
    """The handles that have been given out."""


@dataclass(eq=False)
class Function:
    module: Module


@dataclass(eq=False)
class Link:
    texts: list[str] = field(default_factory=list)


def _image_at(runtime: Runtime, address: int) -> bytes:
    """Read an image from memory, where it comes with no size. Of machine code, only the start is read."""
    require(address)
    start = runtime.process.read(address, 4)
    if start == struct.pack("I", fat_binaries.WRAPPER_MAGIC):
        return _image_at(runtime, runtime.process.word(address + 8))
    if start == _FAT_BINARY:
        _, header, size = runtime.process.unpack(fat_binaries.HEADER.format, address)
        return runtime.process.read(address, header + size)
    return start if start == _ELF else os.fsencode(runtime.process.string(address))


def path_at(runtime: Runtime, address: int) -> Path:
    require(address)
    return runtime.process.folder / runtime.process.string(address)


def image_in(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise Refused(Error.FILE_NOT_FOUND, f"{path}: {error.strerror}") from None


def _text(runtime: Runtime, image: bytes) -> str:
    """The PTX that the GPU would compile."""
    gpu = runtime.rules.name
    if image.startswith(_ELF):
        problem, fix = "machine code", "load PTX in its place, as from `nvcc -ptx` or `nvrtcGetPTX`"
    elif not image.startswith(_FAT_BINARY):
        require(b".version" in image, Error.INVALID_IMAGE, "it is neither PTX nor a fat binary")
        return os.fsdecode(image.rstrip(b"\0"))
    elif best := fat_binaries.best_image(fat_binaries.images(image), gpu):
        return best.text()
    else:
        problem, fix = f"a fat binary with no PTX for {gpu}", fat_binaries.ADD_PTX
    request = runtime.request
    raise NotModelled(f"{call_name(request)}{runtime.wording.where(request)} is given {problem}; {fix}")


def _load(runtime: Runtime, out: int, image: bytes, file: str = "") -> None:
    """Load an image. Bad PTX stops the check instead of failing the call, since the fault may be ours."""
    if "Module" in runtime.request.function:
        runtime.context()
    text, description = detached(_text(runtime, image))
    ptx = PtxModule(text, file or remembered(text, "PTX"))
    if capability(ptx.target) > capability(runtime.rules.name):
        raise CompileError(
            f"the program loads PTX for {ptx.target}{runtime.wording.where(runtime.request)}, and its GPU is "
            f"{runtime.rules.name}; give `--target {ptx.target}`"
        )
    runtime.hand_out(out, Module(runtime.modules.add_loaded(ptx, description), ptx))


def _empty_logs(runtime: Runtime, count: int, options: int, values: int) -> None:
    """Programs print the compiler's logs, so their buffers must hold strings."""
    if count > 0:
        keys, words = (
            runtime.process.unpack(f"{count}i", options),
            runtime.process.unpack(f"{count}Q", values),
        )
        given = dict(zip(keys, words, strict=True))
        for buffer, size in _LOGS.items():
            runtime.put_optional(given.get(buffer, 0) if given.get(size) else 0, "x")


@covers("cuModuleLoad cuLibraryLoadFromFile cudaLibraryLoadFromFile")
def load_file(runtime: Runtime, out: int, name: int) -> None:
    image = image_in(path := path_at(runtime, name))
    _load(runtime, out, image, "" if image.startswith(_FAT_BINARY) else str(path))


@covers("cuModuleLoadData cuModuleLoadFatBinary cuLibraryLoadData cudaLibraryLoadData")
def load_data(runtime: Runtime, out: int, image: int) -> None:
    _load(runtime, out, _image_at(runtime, image))


@covers("cuModuleLoadDataEx")
def load_with_options(runtime: Runtime, out: int, image: int, count: Int, options: int, values: int) -> None:
    _empty_logs(runtime, count, options, values)
    load_data(runtime, out, image)


@covers("cuModuleUnload cuLibraryUnload cudaLibraryUnload")
def unload(runtime: Runtime, handle: int) -> None:
    """The reference promises no wait for the module's kernels."""
    for function in runtime.destroy(handle, Module).functions.values():
        runtime.destroy(function, Function)
        del runtime.modules.functions[function]


@covers("cuModuleGetLoadingMode")
def get_loading_mode(runtime: Runtime, out: int) -> None:
    runtime.put(out, "i", _LAZY_LOADING)


def _function(runtime: Runtime, module: Module, symbol: str) -> int:
    if symbol not in module.functions:
        require(symbol in module.code.kernels, Error.NOT_FOUND, f"the module has no kernel {symbol}")
        handle = module.functions[symbol] = runtime.handle(Function(module))
        runtime.modules.functions[handle] = module.unit, symbol
    return module.functions[symbol]


@covers("cuModuleGetFunction cuLibraryGetKernel cudaLibraryGetKernel")
def get_function(runtime: Runtime, out: int, handle: int, name: int) -> None:
    require(name)
    runtime.put(out, "Q", _function(runtime, runtime.find(handle, Module), runtime.process.string(name)))


@covers("cuModuleGetFunctionCount cuLibraryGetKernelCount cudaLibraryGetKernelCount")
def count_functions(runtime: Runtime, out: int, handle: int) -> None:
    runtime.put(out, "i", len(runtime.find(handle, Module).code.kernels))


@covers("cuModuleEnumerateFunctions cuLibraryEnumerateKernels cudaLibraryEnumerateKernels")
def list_functions(runtime: Runtime, out: int, most: Int, handle: int) -> None:
    module = runtime.find(handle, Module)
    functions = [_function(runtime, module, symbol) for symbol in module.code.kernels[:most]]
    runtime.put(out, f"{len(functions)}Q", *functions)


@covers("cuLibraryGetModule")
def get_library_module(runtime: Runtime, out: int, handle: int) -> None:
    runtime.hand_out(out, runtime.find(handle, Module))


@covers("cuFuncGetModule cuKernelGetLibrary")
def get_function_module(runtime: Runtime, out: int, function: int) -> None:
    runtime.hand_out(out, runtime.find(function, Function).module)


@covers("cuModuleGetGlobal cuLibraryGetGlobal cuLibraryGetManaged cudaLibraryGetGlobal cudaLibraryGetManaged")
def get_variable(runtime: Runtime, address: int, size: int, handle: int, name: int) -> None:
    require(name and (address or size))
    module, symbol = runtime.find(handle, Module), runtime.process.string(name)
    require(symbol in module.code.variables, Error.NOT_FOUND, f"the module has no variable {symbol}")
    block = runtime.modules.block(module.unit, symbol, runtime.gpu)
    runtime.put_optional(address, "Q", block.address)
    runtime.put_optional(size, "Q", block.size)


@covers("cuLinkCreate")
def create_link(runtime: Runtime, count: Int, options: int, values: int, out: int) -> None:
    _empty_logs(runtime, count, options, values)
    runtime.hand_out(out, Link())


def _link(runtime: Runtime, handle: int, type_: int, image: bytes) -> None:
    if type_ not in _LINKABLE:
        raise runtime.not_covered(f"links a {runtime.header.driver.name('CUjitInputType_enum', type_)}")
    runtime.find(handle, Link).texts.append(_text(runtime, image))


@covers("cuLinkAddData")
def link_data(runtime: Runtime, handle: int, type_: Int, data: int, size: int) -> None:
    require(data and size)
    _link(runtime, handle, type_, runtime.process.read(data, size))


@covers("cuLinkAddFile")
def link_file(runtime: Runtime, handle: int, type_: Int, path: int) -> None:
    _link(runtime, handle, type_, image_in(path_at(runtime, path)))


@covers("cuLinkComplete")
def complete_link(runtime: Runtime, handle: int, out: int, size: int) -> None:
    """The image is PTX, where a GPU's would be machine code."""
    texts = runtime.find(handle, Link).texts
    require(texts)
    text = linking.linked(texts)
    runtime.put(out, "Q", runtime.process.constant(text))
    runtime.put_optional(size, "Q", len(text.encode()) + 1)


@covers("cuLinkDestroy")
def destroy_link(runtime: Runtime, handle: int) -> None:
    runtime.destroy(handle, Link)
