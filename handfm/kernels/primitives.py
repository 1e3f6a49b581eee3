"""SIMD vectors and prefetching for Numba, in portable LLVM IR. This file knows no model.

Pass `Vectors(V)` to a kernel, and `V[j]` there is a *value* of k numbers that lives in
registers: + - * / work on all k at once, and `V[j] = ...` stores them. k is part of the
type, so a kernel is compiled once for each k, and LLVM picks the processor's instructions.
`V[j, c]` is a single number, as in NumPy. NUMBA_BOUNDSCHECK=1 checks these indices too.
"""

import operator
from functools import cache
from typing import Any

from llvmlite import ir
from numba import from_dtype, types
from numba.core import cgutils
from numba.extending import (
    NativeValue,
    intrinsic,
    lower_builtin,
    models,
    register_model,
    type_callable,
    unbox,
)

from handfm.data.layout import CACHE_LINE
from handfm.data.rows import Array

_INT = ir.IntType(32)
_FAST = ("contract", "arcp", "afn", "nsz")  # not "nnan", because NaN must propagate to be detected


class Vectors:
    """An array whose last axis a kernel treats as one value. Each `array[i]` is contiguous."""

    def __init__(self, array: Array) -> None:
        self.array = array
        self._numba_type_ = _type_of(array.dtype, array.shape[-1], array.ndim)


@cache
def _type_of(dtype: Any, width: int, ndim: int) -> Any:
    return _Vectors(_Vector(from_dtype(dtype), width), ndim)


class _Vector(types.Type):
    def __init__(self, dtype: Any, width: int) -> None:
        self.dtype, self.width, self.size = dtype, width, width * dtype.bitwidth // 8
        super().__init__(f"Vector({dtype}, {width})")


class _Vectors(types.Type):
    def __init__(self, vector: _Vector, ndim: int) -> None:
        self.vector, self.array = vector, types.Array(vector.dtype, ndim, "A")
        super().__init__(f"Vectors({vector}, {ndim})")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: _Vector) -> None:
        number = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(number, vector.width))


register_model(_Vectors)(lambda manager, vectors: models.ArrayModel(manager, vectors.array))


@unbox(_Vectors)
def _unbox(vectors: _Vectors, wrapper: Any, c: Any) -> NativeValue:
    array = c.pyapi.object_getattr_string(wrapper, "array")
    native = c.unbox(vectors.array, array)
    c.pyapi.decref(array)  # the wrapper keeps it alive
    return native


def _address(context: Any, builder: Any, kinds: Any, values: Any, check: bool = True) -> Any:
    """The address of `array[index]`, where `index` names only the leading axes."""
    array_kind, index_kind = getattr(kinds[0], "array", kinds[0]), kinds[1]
    array = context.make_array(array_kind)(context, builder, values[0])
    indices = [(values[1], index_kind)]
    if isinstance(index_kind, types.BaseTuple):
        indices = list(zip(cgutils.unpack_tuple(builder, values[1]), index_kind, strict=True))
    sizes, strides = (cgutils.unpack_tuple(builder, part) for part in (array.shape, array.strides))
    if isinstance(kinds[0], _Vectors) and array_kind.ndim == 3:  # a constant frees a register
        strides[1] = cgutils.intp_t(kinds[0].vector.size)
    address = builder.bitcast(array.data, cgutils.voidptr_t)
    for axis, (value, kind) in enumerate(indices):
        index = context.cast(builder, value, kind, types.intp)
        if check and context.enable_boundscheck:
            cgutils.do_boundscheck(context, builder, index, sizes[axis], axis)
        address = builder.gep(address, [builder.mul(index, strides[axis])])
    return address


def _item(vectors: _Vectors, index: Any) -> Any:
    axes = len(index) if isinstance(index, types.BaseTuple) else 1
    return {1: vectors.vector, 0: vectors.vector.dtype}[vectors.array.ndim - axes]


def _convert(context: Any, builder: Any, value: Any, kind: Any, target: Any) -> Any:
    """Cast a number to `target`. If that is a vector, repeat the number in each lane."""
    if kind == target or not isinstance(target, _Vector):
        return context.cast(builder, value, kind, target)
    empty = ir.Constant(context.get_value_type(target), ir.Undefined)
    first = builder.insert_element(empty, context.cast(builder, value, kind, target.dtype), _INT(0))
    return builder.shuffle_vector(first, empty, ir.VectorType(_INT, target.width)(None))


def _call(builder: Any, name: str, vector: _Vector, result: Any, args: Any, flags: Any) -> Any:
    kind = ir.FunctionType(result, [arg.type for arg in args])
    name = f"llvm.{name}.v{vector.width}f{vector.dtype.bitwidth}"
    function = cgutils.get_or_insert_function(builder.module, kind, name)
    return builder.call(function, args, fastmath=flags)


@type_callable(operator.getitem)
def _type_load(context: Any) -> Any:
    return lambda array, index: _item(array, index) if isinstance(array, _Vectors) else None


@lower_builtin(operator.getitem, _Vectors, types.Any)
def _load(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    pointer = context.get_value_type(signature.return_type).as_pointer()
    address = builder.bitcast(_address(context, builder, signature.args, args), pointer)
    return builder.load(address, align=4)


@type_callable(operator.setitem)
def _type_store(context: Any) -> Any:
    return lambda array, index, value: types.none if isinstance(array, _Vectors) else None


@lower_builtin(operator.setitem, _Vectors, types.Any, types.Any)
def _store(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    value = _convert(context, builder, args[2], signature.args[2], _item(*signature.args[:2]))
    address = _address(context, builder, signature.args, args)
    builder.store(value, builder.bitcast(address, value.type.as_pointer()), align=4)
    return context.get_dummy_value()


def _define_arithmetic(function: Any, instruction: str, flags: tuple[str, ...]) -> None:
    """vector ∘ vector, vector ∘ number and number ∘ vector."""

    def result(left: Any, right: Any) -> Any:
        return next((kind for kind in (left, right) if isinstance(kind, _Vector)), None)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        left, right = (
            _convert(context, builder, value, kind, signature.return_type)
            for value, kind in zip(args, signature.args, strict=True)
        )
        return getattr(builder, instruction)(left, right, flags=flags)

    type_callable(function)(lambda context: result)
    for kinds in ((_Vector, _Vector), (_Vector, types.Number), (types.Number, _Vector)):
        lower_builtin(function, *kinds)(generate)


# Subtraction is never fused with a product, so that a sum minus its only term is exactly 0.
for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    for _function in (getattr(operator, _name), getattr(operator, f"i{_name}")):
        _define_arithmetic(_function, _instruction, () if _name == "sub" else _FAST)


@intrinsic
def zero(typing: Any, vectors: Any) -> Any:
    """A vector of zeros, as wide as those in `vectors`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return context.get_value_type(vectors.vector)(None)

    return vectors.vector(vectors), generate


@intrinsic
def width(typing: Any, vectors: Any) -> Any:
    """The length of the last axis, as a constant, so that a loop over it can be unrolled."""
    return types.intp(vectors), lambda *_: cgutils.intp_t(vectors.vector.width)


@intrinsic
def total(typing: Any, vector: Any) -> Any:
    """The sum of a vector's numbers, in whichever order is quickest."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        start = context.get_constant(vector.dtype, -0.0)
        return _call(builder, "vector.reduce.fadd", vector, start.type, [start, *args], ["reassoc"])

    return vector.dtype(vector), generate


@intrinsic
def sqrt(typing: Any, value: Any) -> Any:
    """The square root of a number, or of each number in a vector."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if isinstance(value, _Vector):
            return _call(builder, "sqrt", value, args[0].type, args, _FAST)
        return builder.call(builder.module.declare_intrinsic("llvm.sqrt", [args[0].type]), args)

    return value(value), generate


@intrinsic
def where_positive(typing: Any, test: Any, vector: Any) -> Any:
    """`vector` in the lanes where `test` is above zero or NaN, and 0 in the others."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        zeros = args[0].type(None)
        return builder.select(builder.fcmp_unordered(">", args[0], zeros), args[1], zeros)

    return vector(test, vector), generate


@intrinsic
def prefetch(typing: Any, array: Any, index: Any) -> Any:
    """Ask for all of `array[index]` to be brought into the cache, and do not wait for it.

    It is only a hint, so an index out of range is harmless.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _address(context, builder, signature.args, args, check=False)
        size = cgutils.intp_t(array.vector.size if isinstance(array, _Vectors) else 1)
        if isinstance(array, _Vectors) and array.array.ndim == 3 and index in types.integer_domain:
            shape = context.make_array(array.array)(context, builder, args[0]).shape
            size = builder.mul(size, builder.extract_value(shape, 1))
        kind = ir.FunctionType(ir.VoidType(), [address.type, _INT, _INT, _INT])
        hint = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        with cgutils.for_range_slice(builder, size.type(0), size, size.type(CACHE_LINE)) as loop:
            line = builder.gep(address, [loop[0]])
            builder.call(hint, [line, _INT(0), _INT(2), _INT(1)])  # to read, keep near, data
        return context.get_dummy_value()

    return types.none(array, index), generate
