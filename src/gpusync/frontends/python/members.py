"""What `value.name` and `value[index]` mean, read and assigned."""

from __future__ import annotations

import inspect
import operator
import typing
from types import FunctionType

from gpusync.frontends.python import arrays, storage
from gpusync.frontends.python.context import Context, primitive
from gpusync.frontends.python.definitions import Helper, as_helper
from gpusync.frontends.python.intrinsics import address_of, held, pointer_at
from gpusync.frontends.python.operators import fold
from gpusync.frontends.python.promotion import convert, integer_operand
from gpusync.frontends.python.values import (
    Array,
    Number,
    Partial,
    Record,
    Reference,
    Value,
    describe,
    is_static,
    known_integer,
    require_dtype,
    require_known_integer,
)
from gpusync.ir import layout
from gpusync.ir.attributes import Comparison
from gpusync.ir.ops import Op
from gpusync.ir.program import Constant
from gpusync.ir.program import Value as Operand
from gpusync.ir.source import CompileError
from gpusync.ir.types import Scalar, int64

_at = primitive(pointer_at)
INSTEAD = {"bit_count": "use gs.popcount", "bit_length": "use gs.leading_zeros", "view": "use gs.bitcast"}


@primitive
def _astype(context: Context, value: Value, dtype: Value) -> Value:
    return context.call(require_dtype(dtype), value)


def get_attribute(context: Context, owner: Value, name: str) -> Value:
    if isinstance(owner, Array):
        return arrays.attribute(context, owner, name)
    if isinstance(owner, Record):
        return owner.fields[name] if name in owner.fields else _class_member(context, owner, owner.cls, name)
    if isinstance(owner, Reference):
        if name == "address":
            return context.call(address_of, owner)
        if isinstance(owner.item, type):
            field = owner.item.layout().fields.get(name)
            if field is None:
                return _class_member(context, owner, owner.item, name)
            pointer = context.builder.offset(owner.pointer, field.offset)
            return held(pointer, field.item) if field.inline else _load(context, pointer, field.item)
    if isinstance(owner, Number) and name == "dtype":
        return owner.dtype
    if isinstance(owner, Number) and name == "astype":
        return Partial(_astype, (owner,))
    if name in ("bit_count", "bit_length") and (known := known_integer(owner)) is not None:
        return getattr(known, name)
    if isinstance(owner, Scalar) and name in ("itemsize", "kind", "name", "type"):
        return {"itemsize": owner.size, "kind": owner.kind.value, "name": owner.name, "type": owner}[name]
    if name == "at" and (item := layout.item_of(owner)):
        return Partial(_at, (item,))
    if not is_static(owner):
        raise CompileError(f"{describe(owner)} has no attribute {name!r} in a kernel", fix=INSTEAD.get(name))
    if isinstance(owner, type) and _is_method(inspect.getattr_static(owner, name, None)):
        return _class_member(context, None, owner, name)
    return context.outer.attribute(owner, name)


def _is_method(member: object) -> bool:
    return isinstance(member, FunctionType | Helper | staticmethod | classmethod)


def _class_member(context: Context, instance: Value, cls: type, name: str) -> Value:
    """A method, property or constant of a record or struct. Its methods are helpers, decorated or not."""
    member = inspect.getattr_static(cls, name, None)
    if isinstance(member, property):
        context.outer.watch(cls, name)
        return context.call(as_helper(member.fget), instance)
    if not _is_method(member):
        return context.outer.attribute(cls, name)
    if isinstance(member, classmethod):
        return Partial(as_helper(member.__func__), (cls,))
    context.outer.watch(cls, name)
    if isinstance(member, staticmethod):
        return as_helper(member.__func__)
    return Partial(as_helper(member), () if instance is None else (instance,))


def set_attribute(context: Context, owner: Value, name: str, value: Value) -> None:
    if isinstance(owner, Reference) and isinstance(owner.item, type):
        field = owner.item.layout().fields.get(name)
        if field is None or field.inline:
            raise CompileError(f"{owner.item.__name__} has no field {name!r} that can be assigned")
        _store(context, context.builder.offset(owner.pointer, field.offset), field.item, value)
    elif isinstance(owner, Record):
        fix = f"make a new one with dataclasses.replace(record, {name}=...), or keep the state in an array"
        raise CompileError("a record's fields cannot be assigned", fix=fix)
    else:
        raise CompileError(f"a kernel cannot assign an attribute of {describe(owner)}")


def get_item(context: Context, owner: Value, index: Value) -> Value:
    if isinstance(owner, Array):
        view = arrays.subscript(context, owner, index)
        return view if view.shape else _load(context, view.pointer, owner.dtype)
    if isinstance(owner, Reference):
        pointer = _item_address(context, owner, index)
        if isinstance(owner.item, type):
            return Reference(pointer, owner.item)
        return _load(context, pointer, owner.item.item)
    if isinstance(owner, Record) and not issubclass(owner.cls, tuple) and hasattr(owner.cls, "__getitem__"):
        return context.call(get_attribute(context, owner, "__getitem__"), index)
    if owner is layout.Ptr:
        return typing.cast(Value, owner)[index]
    items = owner if isinstance(owner, str) else as_tuple(owner)
    if items is None:
        raise CompileError(f"{describe(owner)} cannot be indexed", fix=_instead_of(owner))
    if isinstance(index, slice):
        parts = index.start, index.stop, index.step
        index = slice(*(None if x is None else require_known_integer(x, "a tuple's slice") for x in parts))
    elif known_integer(index) is not None:
        index = known_integer(index)
    elif isinstance(items, tuple) and items:
        return _choose(context, items, index)
    return fold(operator.getitem, items, index)


def as_tuple(value: Value) -> tuple[Value, ...] | None:
    if isinstance(value, Record) and issubclass(value.cls, tuple):
        return tuple(value.fields.values())
    return value if isinstance(value, tuple) else None


def _choose(context: Context, items: tuple[Value, ...], index: Value) -> Value:
    """A tuple's item at a run-time index."""
    builder = context.builder
    place = arrays.position(context, index, Constant(int64, len(items)), "the tuple")
    type_ = storage.type_of(items[0])
    for item in items:
        if storage.family(storage.type_of(item)) != storage.family(type_):
            message = f"a run-time index cannot choose between {describe(items[0])} and {describe(item)}"
            raise CompileError(message, fix="loop with gs.static_range, whose index is a constant")
        type_ = storage.join(type_, storage.type_of(item))
    chosen = storage.flatten(builder, items[0], type_)
    for number, item in enumerate(items[1:], 1):
        here = builder.compare(Comparison.EQ, place, number)
        pairs = zip(storage.flatten(builder, item, type_), chosen, strict=True)
        chosen = [builder.select(here, new, old) for new, old in pairs]
    return storage.assemble(type_, iter(chosen))


def set_item(context: Context, owner: Value, index: Value, value: Value) -> None:
    if isinstance(owner, Record) and hasattr(owner.cls, "__setitem__"):
        context.call(get_attribute(context, owner, "__setitem__"), index, value)
    elif isinstance(owner, Array | Reference):
        _store(context, *place(context, owner, index, written=True), value)
    else:
        raise CompileError(f"the items of {describe(owner)} cannot be assigned", fix=_instead_of(owner))


def _instead_of(owner: Value) -> str | None:
    if isinstance(owner, Number | int | float):
        return "this is a number, not an array; if it is a kernel's argument, pass an array"
    return "use gs.local_array for values that change" if isinstance(owner, tuple) else None


def place(context: Context, owner: Value, index: Value, *, written: bool) -> tuple[Operand, layout.Item]:
    """The address and the type of one item of an array or a `Ptr`."""
    if isinstance(owner, Array):
        arrays.note_use(context, owner, written=written)
        return arrays.element(context, owner, index), owner.dtype
    if isinstance(owner, Reference) and isinstance(owner.item, layout.PointerTo):
        return _item_address(context, owner, index), owner.item.item
    fix = "pass the array and the index apart, as in (x, i), not x[i]" if isinstance(owner, Number) else None
    raise CompileError(f"expected an array, got {describe(owner)}", fix=fix)


def _item_address(context: Context, owner: Reference, index: Value) -> Operand:
    builder, item = context.builder, owner.item
    size = item.layout().size if isinstance(item, type) else layout.register_type(item.item).size
    return builder.offset(
        owner.pointer, builder.binary(Op.MUL, integer_operand(builder, index, int64, "an index"), size)
    )


def _load(context: Context, pointer: Operand, item: layout.Item) -> Value:
    return held(context.builder.load(layout.register_type(item), pointer), item)


def _store(context: Context, pointer: Operand, item: layout.Item, value: Value) -> None:
    builder = context.builder
    stored = (
        convert(builder, value, item) if isinstance(item, Scalar) else storage.reference(value, item).pointer
    )
    builder.store(pointer, stored)
