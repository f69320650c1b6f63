"""Vector registers for compiled kernels. Numba's own loops keep sums in memory, which is several times slower.

A vector is `RUN` consecutive float32 values, with +, −, × and / by a vector or a number. LLVM turns it into the
instructions of whatever processor this is. Nothing here checks bounds.
"""

import operator
from itertools import batched, product
from typing import Any

from llvmlite import ir
from numba import config, njit, types
from numba.core import cgutils, codegen
from numba.extending import intrinsic, models, overload, register_model

_FEATURES = (codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES).split(",")
_LANES = 16 if "+avx512f" in _FEATURES else 8 if "+avx" in _FEATURES else 4
RUN = 4 * _LANES
_SUMS_AT_ONCE = 16 if {"+avx512f", "+neon"}.intersection(_FEATURES) else 8
"""Half of the processor's vector registers. With more, the sums would spill into memory."""

inlined = njit(inline="always", error_model="numpy")
"""For a function that takes or returns a vector, which a call would pass through memory."""

_REGISTER, _VECTOR, _INT = ir.VectorType(ir.FloatType(), _LANES), ir.VectorType(ir.FloatType(), RUN), ir.IntType(32)
_FUSED = ("contract",)


class _VectorType(types.Type):
    """How Numba knows a vector."""


_vector = _VectorType("vector")
register_model(_VectorType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _address(context: Any, builder: Any, kinds: Any, values: Any) -> Any:
    """Return the address of array[index], from the types and the values of an array and a tuple."""
    array = context.make_array(kinds[0])(context, builder, values[0])
    index = zip(cgutils.unpack_tuple(builder, values[1]), kinds[1], strict=True)
    positions = [context.cast(builder, value, kind, types.intp) for value, kind in index]
    return cgutils.get_item_pointer(context, builder, kinds[0], array, positions)


def _read(builder: Any, address: Any, kind: Any) -> Any:
    return builder.load(builder.bitcast(address, kind.as_pointer()), align=4)


def _write(builder: Any, address: Any, value: Any) -> None:
    builder.store(value, builder.bitcast(address, value.type.as_pointer()), align=4)


def _shuffled(builder: Any, first: Any, second: Any, lanes: Any) -> Any:
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(_INT, len(lanes)), list(lanes)))


def _spread(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    """Return a vector as it is, and a number in every place of one."""
    if kind == _vector:
        return value
    first = builder.insert_element(_VECTOR(None), context.cast(builder, value, kind, types.float32), _INT(0))
    return _shuffled(builder, first, first, [0] * RUN)


def _call(builder: Any, name: str, value: Any) -> Any:
    kind = ir.FunctionType(_VECTOR, [_VECTOR])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{RUN}f32"), [value])


def _is_floats(array: Any) -> bool:
    return isinstance(array, types.Array) and array.dtype == types.float32 and array.layout == "C"


def _define(operation: Any, instruction: str) -> None:
    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            sides = (_spread(context, builder, *side) for side in zip(values, signature.args, strict=True))
            return getattr(builder, instruction)(*sides, flags=_FUSED)

        return _vector(left, right), build

    overload(operation)(lambda a, b: (lambda a, b: apply(a, b)) if _vector in (a, b) else None)


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")


@intrinsic
def zeros(_: Any) -> Any:
    """Return a vector of zeros."""
    return _vector(), lambda *_: _VECTOR(None)


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """Return the vector that starts at array[index]."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _read(builder, _address(context, builder, signature.args, values), _VECTOR)

    return (_vector(array, index), build) if _is_floats(array) else None


@intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """Write a vector from array[index] on."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> None:
        _write(builder, _address(context, builder, signature.args, values), values[2])

    return (types.void(array, index, vector), build) if _is_floats(array) else None


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start to fetch the vector at array[index] from memory. It may lie outside the array."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> None:
        start = builder.bitcast(_address(context, builder, signature.args, values), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INT, _INT, _INT])
        fetch = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        for line in range(0, 4 * RUN, 64):
            builder.call(fetch, [builder.gep(start, [_INT(line)]), _INT(0), _INT(2), _INT(1)])

    return types.void(array, index), build


@intrinsic
def sqrt(_: Any, vector: Any) -> Any:
    """Return the square roots."""
    return _vector(vector), lambda context, builder, signature, values: _call(builder, "sqrt", values[0])


@intrinsic
def flushed(_: Any, vector: Any, least: Any) -> Any:
    """Return the vector with zero for each value that is smaller in size than `least`."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        limit = _spread(context, builder, values[1], least)
        is_small = builder.fcmp_ordered("<", _call(builder, "fabs", values[0]), limit)
        return builder.select(is_small, _VECTOR(None), values[0])

    return _vector(vector, least), build


def _totals(builder: Any, registers: list[Any]) -> list[Any]:
    """Return fewer registers, whose lanes are the sums of the given ones, in their order."""
    evens, odds = range(0, 2 * _LANES, 2), range(1, 2 * _LANES, 2)
    for _ in range(_LANES.bit_length() - 1):
        pairs = zip(registers[::2], registers[1::2], strict=True)
        registers = [builder.fadd(_shuffled(builder, *two, evens), _shuffled(builder, *two, odds)) for two in pairs]
    return registers


@intrinsic
def add_products(_: Any, out: Any, inputs: Any, row: Any, weights: Any, unit: Any, first: Any, last: Any) -> Any:
    """Add inputs[r, row + i] · weights[r, unit + j] to out[row + i, unit + j], for i, j < 4 and first ≤ r < last.

    `inputs` and `weights` are (runs, rows, RUN).
    """

    def build(context: Any, builder: Any, signature: Any, values: Any) -> None:
        def address(argument: int, *index: Any) -> Any:
            kind = signature.args[argument]
            array = context.make_array(kind)(context, builder, values[argument])
            return cgutils.get_item_pointer(context, builder, kind, array, index)

        def four(start: Any, part: int) -> list[Any]:
            return [_read(builder, builder.gep(start, [_INT(i * RUN + part)]), _REGISTER) for i in range(4)]

        row, unit, first, last = (values[at] for at in (2, 4, 5, 6))
        sums = [cgutils.alloca_once_value(builder, _REGISTER(None)) for _ in range(16)]
        for some in batched(zip(sums, product(range(4), repeat=2), strict=True), _SUMS_AT_ONCE, strict=True):
            with cgutils.for_range(builder, last, first) as loop:
                starts = address(1, loop.index, row, row.type(0)), address(3, loop.index, unit, row.type(0))
                for part in range(0, RUN, _LANES):
                    rows, units = (four(start, part) for start in starts)
                    for total, (i, j) in some:
                        term = builder.fmul(rows[i], units[j], flags=_FUSED)
                        builder.store(builder.fadd(builder.load(total), term, flags=_FUSED), total)
        totals = _totals(builder, [builder.load(total) for total in sums])
        for i in range(4):
            register, lane = divmod(4 * i, _LANES)
            added = _shuffled(builder, totals[register], totals[register], range(lane, lane + 4))
            place = address(0, builder.add(row, row.type(i)), unit)
            _write(builder, place, builder.fadd(_read(builder, place, added.type), added))

    signature = types.void(out, inputs, types.intp, weights, types.intp, types.intp, types.intp)
    return (signature, build) if all(map(_is_floats, (out, inputs, weights))) else None
