"""SIMD vectors and prefetching for Numba, in portable LLVM IR. This file knows no model.

Pass `Vectors(V)` to a kernel, and `V[j]` there is a *value* of k numbers that lives in
registers: + - * / work on all k at once, and `V[j] = ...` stores them. k is part of the
type, so a kernel is compiled once for each k, and LLVM picks the processor's instructions.
`V[j, c]` is a single number, as in NumPy. NUMBA_BOUNDSCHECK=1 checks these indices too.

If J is a vector of L indices, `V[J, f]` joins their L vectors into one value, a *tile*.
"""

import operator
from functools import cache
from itertools import product
from typing import Any

import numpy as np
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
    """An array whose last axis a kernel treats as one value. Each `array[i]` is contiguous.

    If the `stride` of its first axis is given, that is a constant too, and addresses cost less.
    """

    def __init__(self, array: Array, stride: int = 0) -> None:
        self.array = array
        self._numba_type_ = _type_of(array.dtype, array.shape[-1], array.ndim, stride)


@cache
def _type_of(dtype: Any, width: int, ndim: int, stride: int) -> Any:
    return _Vectors(_Vector(from_dtype(dtype), width), ndim, stride)


class _Vector(types.Type):
    def __init__(self, dtype: Any, width: int) -> None:
        self.dtype, self.width, self.size = dtype, width, width * dtype.bitwidth // 8
        super().__init__(f"Vector({dtype}, {width})")


class _Vectors(types.Type):
    def __init__(self, vector: _Vector, ndim: int, stride: int) -> None:
        self.vector, self.array = vector, types.Array(vector.dtype, ndim, "A")
        # The strides that are constants, and 0 for one that is known only when the kernel runs.
        self.strides = (stride, *[vector.size] * (ndim == 3), vector.dtype.bitwidth // 8)
        super().__init__(f"Vectors({vector}, {ndim}, {stride})")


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


def _addresses(context: Any, builder: Any, kinds: Any, values: Any, check: bool = True) -> Any:
    """The address of `array[index]`, or one for each row of a tile. `index` names leading axes."""
    array_kind, index_kind = getattr(kinds[0], "array", kinds[0]), kinds[1]
    array = context.make_array(array_kind)(context, builder, values[0])
    indices = [(values[1], index_kind)]
    if isinstance(index_kind, types.BaseTuple):
        indices = list(zip(cgutils.unpack_tuple(builder, values[1]), index_kind, strict=True))
    sizes, strides = (cgutils.unpack_tuple(builder, part) for part in (array.shape, array.strides))
    for axis, constant in enumerate(getattr(kinds[0], "strides", ())):  # these free registers
        strides[axis] = cgutils.intp_t(constant) if constant else strides[axis]
    addresses = [builder.bitcast(array.data, cgutils.voidptr_t)] * _n_rows(index_kind)
    for row, (axis, (value, kind)) in product(range(len(addresses)), enumerate(indices)):
        if isinstance(kind, _Vector):
            value, kind = builder.extract_element(value, _INT(row)), kind.dtype
        index = context.cast(builder, value, kind, types.intp)
        if check and context.enable_boundscheck:
            cgutils.do_boundscheck(context, builder, index, sizes[axis], axis)
        addresses[row] = builder.gep(addresses[row], [builder.mul(index, strides[axis])])
    return addresses


def _n_rows(index: Any) -> int:
    return getattr(index[0], "width", 1) if isinstance(index, types.BaseTuple) else 1


def _item(vectors: _Vectors, index: Any) -> Any:
    axes = len(index) if isinstance(index, types.BaseTuple) else 1
    number, lanes = vectors.vector.dtype, _n_rows(index) * vectors.vector.width
    return {1: _Vector(number, lanes), 0: number}[vectors.array.ndim - axes]


def _lanes(builder: Any, chosen: Any, first: Any, second: Any = None) -> Any:
    """Return these lanes of a vector, or of two that are counted as one."""
    mask = [int(lane) for lane in chosen]
    return builder.shuffle_vector(first, second or first, ir.VectorType(_INT, len(mask))(mask))


def _convert(context: Any, builder: Any, value: Any, kind: Any, target: Any) -> Any:
    """Cast a number to `target`. If that is a vector, repeat the number in each lane."""
    if kind == target or not isinstance(target, _Vector):
        return context.cast(builder, value, kind, target)
    empty = ir.Constant(context.get_value_type(target), ir.Undefined)
    first = builder.insert_element(empty, context.cast(builder, value, kind, target.dtype), _INT(0))
    return _lanes(builder, [0] * target.width, first)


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
    vectors, is_vector = signature.args[0], isinstance(signature.return_type, _Vector)
    pointer = context.get_value_type(vectors.vector if is_vector else signature.return_type)
    addresses = _addresses(context, builder, signature.args, args)
    rows = [builder.load(builder.bitcast(at, pointer.as_pointer()), align=4) for at in addresses]
    while len(rows) > 1:  # L is a power of 2
        both = range(2 * rows[0].type.count)
        rows = [_lanes(builder, both, *rows[at : at + 2]) for at in range(0, len(rows), 2)]
    return rows[0]


@type_callable(operator.setitem)
def _type_store(context: Any) -> Any:
    return lambda array, index, value: types.none if isinstance(array, _Vectors) else None


@lower_builtin(operator.setitem, _Vectors, types.Any, types.Any)
def _store(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    value = _convert(context, builder, args[2], signature.args[2], _item(*signature.args[:2]))
    addresses = _addresses(context, builder, signature.args, args)
    lanes = np.arange(len(addresses) * signature.args[0].vector.width).reshape(len(addresses), -1)
    for row in reversed(range(len(addresses))):  # if an index repeats, its first row is kept
        own = _lanes(builder, lanes[row], value) if len(addresses) > 1 else value
        builder.store(own, builder.bitcast(addresses[row], own.type.as_pointer()), align=4)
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
def transposed(typing: Any, tile: Any, J: Any) -> Any:
    """Swap the rows and the columns of a tile of L × L vectors, where L is the length of J."""
    lanes = np.arange(tile.width).reshape(J.width, J.width, -1).swapaxes(0, 1).ravel()
    return tile(tile, J), lambda _, builder, __, args: _lanes(builder, lanes, args[0])


@intrinsic
def part(typing: Any, array: Any, start: Any, n: Any) -> Any:
    """`array[start : start + n]`, without the work of clipping the slice to the array."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        view = context.make_array(array)(context, builder, args[0])
        view.data, view.nitems = builder.gep(view.data, [args[1]]), args[2]
        view.shape = cgutils.pack_array(builder, [args[2]])
        view.meminfo = view.meminfo.type(None)  # it owns no memory
        return view._getvalue()

    return array(array, types.intp, types.intp), generate


@intrinsic
def prefetch(typing: Any, array: Any, index: Any) -> Any:
    """Ask for all of `array[index]` to be brought into the cache, and do not wait for it.

    It is only a hint, so an index out of range is harmless, and so is an array that is None.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if array == types.none:
            return context.get_dummy_value()
        addresses = _addresses(context, builder, signature.args, args, check=False)
        size = cgutils.intp_t(array.vector.size if isinstance(array, _Vectors) else 1)
        if isinstance(array, _Vectors) and array.array.ndim == 3 and index in types.integer_domain:
            shape = context.make_array(array.array)(context, builder, args[0]).shape
            size = builder.mul(size, builder.extract_value(shape, 1))
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INT, _INT, _INT])
        hint = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        with cgutils.for_range_slice(builder, size.type(0), size, size.type(CACHE_LINE)) as loop:
            for line in (builder.gep(address, [loop[0]]) for address in addresses):
                builder.call(hint, [line, _INT(0), _INT(2), _INT(1)])  # to read, keep near, data
        return context.get_dummy_value()

    return types.none(array, index), generate
