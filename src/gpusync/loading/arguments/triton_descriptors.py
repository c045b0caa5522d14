"""Pass tensor descriptors to a Triton kernel as Triton's own launcher does."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from gpusync.frontends.python.signature import is_array
from gpusync.ir import tensor_maps as fields
from gpusync.loading.arguments.tensor_maps import Encoding, TensorMap
from gpusync.runtime.arrays.array import zeros
from gpusync.runtime.arrays.interop import view_of
from gpusync.targets.cpu.variables import aligned_bytes

_DATA_TYPES = {8: 10, 9: 8, 10: 9}
"""Where CUtensorMapDataType differs from the numbers of `tensormap.replace`, which Triton's compiler uses."""
_TF32 = 11


def as_descriptor(value: Any) -> Any:
    """A new `TensorDescriptor` for one of those or for a `TensorMap`; None for any other value.

    Its base may be any array, which Triton's constructor would not allow.
    """
    from triton.tools.tensor_descriptor import TensorDescriptor

    if isinstance(value, TensorDescriptor):
        given = vars(value)
    elif isinstance(value, TensorMap):
        view, encoding = view_of(value.array), value.encoding
        given = {
            "base": value.array,
            "shape": list(view.shape),
            "strides": [*(stride // view.dtype.size for stride in reversed(encoding.strides)), 1],
            "block_shape": list(reversed(encoding.box)),
            "padding": "nan" if encoding.fill else "zero",
        }
    else:
        return None
    descriptor = object.__new__(TensorDescriptor)
    vars(descriptor).update(given)
    return descriptor


def parameters(name: str, value: Any, layout: dict[str, Any] | None) -> Iterator[tuple[str, Any]]:
    """The parameters for a descriptor. `layout` is the compiler's choice, or None on a chip without TMA."""
    descriptor = as_descriptor(value)
    numbers = [*descriptor.shape, *descriptor.strides]
    rounds = getattr(descriptor, "round_f32_to_tf32", None)
    if layout:
        yield name, _tensor_map(descriptor, layout, bool(rounds))
    else:
        yield name, descriptor.base
        numbers += [descriptor.padding == "nan", *([] if rounds is None else [rounds]), *numbers]
    yield from ((f"{name}.shape", number) for number in numbers)


def _tensor_map(descriptor: Any, layout: dict[str, Any], rounds_to_tf32: bool) -> TensorMap:
    *outer, inner = descriptor.shape
    encoding = Encoding(
        _TF32 if rounds_to_tf32 else _DATA_TYPES.get(layout["elem_type"], layout["elem_type"]),
        view_of(descriptor.base).address,
        [inner * (2 if layout["fp4_padded"] else 1), *reversed(outer)],
        [stride * layout["elem_size"] for stride in descriptor.strides[-2::-1]],
        layout["block_size"][::-1],
        [1] * len(descriptor.shape),
        swizzle=layout["swizzle"],
        fill=descriptor.padding == "nan",
    )
    return TensorMap(descriptor.base, encoding)


def scratch(size: int, arguments: Sequence[Any]) -> Any:
    """The memory in which `tl.make_tensor_descriptor` builds its maps, on the device of the arguments."""
    arrays = (each.array if isinstance(each, TensorMap) else each for each in arguments)
    gpu = next(filter(None, (view_of(each).gpu for each in arrays if is_array(each))), None)
    return zeros(size, "uint8", gpu) if gpu else aligned_bytes(size, fields.MAP_BYTES)
