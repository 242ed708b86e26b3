"""Numba's side of `by_pointer`."""

# mypy: allow-untyped-decorators

import hashlib
from typing import Any

from numba import typeof, types
from numba.core import cgutils
from numba.core.imputils import lower_getattr_generic
from numba.core.typing.templates import AttributeTemplate
from numba.extending import NativeValue, infer_getattr, models, register_model, typeof_impl, unbox
from numba.np.arrayobj import populate_array

from hedgecast.caching import fingerprint
from hedgecast.pointers import ByPointer

WORD = cgutils.intp_t


class Arrays(types.Type):  # type: ignore[misc]
    """The type of such a tuple. For each field, `places` has its array's type and where it begins in the table."""

    def __init__(self, name: str, fields: dict[str, Any]) -> None:
        self.places = {}
        start = 0
        for field, kind in fields.items():
            self.places[field] = kind, start
            start += 1 + kind.ndim
        digest = hashlib.sha256(f"{fields} {fingerprint(__name__)}".encode()).hexdigest()[:12]
        super().__init__(f"{name}_{digest}")


@typeof_impl.register(ByPointer)
def _type_of(state: Any, _: Any) -> Arrays:
    return Arrays(type(state).__name__, {field: typeof(array) for field, array in state._asdict().items()})


@register_model(Arrays)
class _Address(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Arrays) -> None:
        super().__init__(manager, kind, WORD.as_pointer())


@unbox(Arrays)
def _unbox(kind: Arrays, state: Any, c: Any) -> Any:
    address = c.pyapi.object_getattr_string(state, "address")
    table = cgutils.alloca_once(c.builder, WORD.as_pointer(), zfill=True)
    with cgutils.if_likely(c.builder, cgutils.is_not_null(c.builder, address)):
        c.builder.store(c.builder.bitcast(c.pyapi.long_as_voidptr(address), WORD.as_pointer()), table)
        c.pyapi.decref(address)
    return NativeValue(c.builder.load(table), is_error=cgutils.is_null(c.builder, address))


@infer_getattr
class _Fields(AttributeTemplate):  # type: ignore[misc]
    key = Arrays

    def generic_resolve(self, kind: Arrays, field: str) -> Any:
        return kind.places[field][0] if field in kind.places else None


@lower_getattr_generic(Arrays)
def _field(context: Any, builder: Any, kind: Arrays, table: Any, field: str) -> Any:
    """The array has no owner, so no references are counted. The caller's tuple keeps it alive."""
    array_type, start = kind.places[field]
    address, *shape = (builder.load(builder.gep(table, [WORD(start + k)])) for k in range(1 + array_type.ndim))
    for word in (address, *shape):  # No store to an array can change the table, so a loop need read it only once.
        word.set_metadata("invariant.load", builder.module.add_metadata([]))
    item = context.get_data_type(array_type.dtype)
    strides = [WORD(context.get_abi_sizeof(item))]
    for size in shape[:0:-1]:
        strides.insert(0, builder.mul(strides[0], size))
    array = context.make_array(array_type)(context, builder)
    populate_array(array, builder.inttoptr(address, item.as_pointer()), shape, strides, strides[-1], meminfo=None)
    return array._getvalue()  # noqa: SLF001
