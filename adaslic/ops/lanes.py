"""Sixteen numbers as one value, for loops that are too short for LLVM to vectorise on its own.

Arithmetic and comparisons work lane by lane and round exactly as they do on scalars, so one formula
serves both. A scalar operand is cast to the lanes' type and fills every lane. LLVM maps the lanes onto
whatever vector registers the machine has.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from adaslic.ops.jit import lean_formula

WIDTH = 16


class Lanes(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Lanes({dtype})")


@register_model(Lanes)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, ir.VectorType(manager.lookup(lanes.dtype).get_value_type(), WIDTH))


def _spread(context: Any, builder: Any, value: Any, given: Any, lanes: Lanes) -> Any:
    if isinstance(given, Lanes):
        return value
    blank = ir.Constant(context.get_value_type(lanes), ir.Undefined)
    first = builder.insert_element(blank, context.cast(builder, value, given, lanes.dtype), ir.IntType(32)(0))
    return builder.shuffle_vector(first, blank, ir.Constant(ir.VectorType(ir.IntType(32), WIDTH), None))


def _address(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
    data = context.make_array(array_type)(context, builder, array).data
    vector = context.get_value_type(Lanes(array_type.dtype))
    return builder.bitcast(builder.gep(data, [index]), vector.as_pointer())


def _lanes_of(*operands: Any) -> Any:
    """The one lanes type among the operands, or None."""
    found = {operand for operand in operands if isinstance(operand, Lanes)}
    return found.pop() if len(found) == 1 else None


@intrinsic
def _load(_: Any, array: Any, index: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, array, *arguments), align=1)

    return Lanes(array.dtype)(array, types.intp), build


@intrinsic
def _store(_: Any, array: Any, index: Any, value: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        lanes = _spread(context, builder, arguments[2], value, Lanes(array.dtype))
        builder.store(lanes, _address(context, builder, array, *arguments[:2]), align=1)

    return types.none(array, types.intp, value), build


@intrinsic
def _gather(_: Any, table: Any, rows: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def shuffle(first: Any, second: Any, picks: Any) -> Any:
            return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(int32, len(picks)), picks))

        def row(lane: int) -> Any:
            index = builder.zext(builder.extract_element(arguments[1], int32(lane)), ir.IntType(64))
            return builder.load(builder.gep(data, [index]), align=1)

        def joined(lanes: range) -> Any:
            if len(lanes) == 1:
                return row(lanes[0])
            half = len(lanes) // 2
            return shuffle(joined(lanes[:half]), joined(lanes[half:]), list(range(8 * half)))

        def interleaved(first: Any, second: Any, picks: tuple[int, ...]) -> Any:
            return shuffle(first, second, [start + pick for start in range(0, WIDTH, 4) for pick in picks])

        int32 = ir.IntType(32)
        data = context.make_array(table)(context, builder, arguments[0]).data
        data = builder.bitcast(data, ir.VectorType(data.type.pointee, 4).as_pointer())
        # Four 4 × 4 transpositions at once, which takes far fewer steps than placing each number.
        a, b, c, d = (joined(range(lane, WIDTH, 4)) for lane in range(4))
        columns = []
        for half in (0, 2):
            picks = (half, WIDTH + half, half + 1, WIDTH + half + 1)
            ab, cd = interleaved(a, b, picks), interleaved(c, d, picks)
            columns += [interleaved(ab, cd, (k, k + 1, WIDTH + k, WIDTH + k + 1)) for k in (0, 2)]
        return context.make_tuple(builder, signature.return_type, columns)

    return types.UniTuple(Lanes(table.dtype), 4)(table, rows), build


@intrinsic
def _where(_: Any, mask: Any, yes: Any, no: Any) -> Any:
    lanes = _lanes_of(yes, no)

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first = _spread(context, builder, arguments[1], yes, lanes)
        return builder.select(arguments[0], first, _spread(context, builder, arguments[2], no, lanes))

    return lanes(mask, yes, no), build


@intrinsic
def _split_float(_: Any, value: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def filled(number: int) -> Any:
            return ir.Constant(integers, [number] * WIDTH)

        floats, integers = arguments[0].type, ir.VectorType(ir.IntType(32), WIDTH)
        word = builder.bitcast(arguments[0], integers)
        exponent = builder.ashr(builder.sub(word, filled(0x3F3504F3)), filled(23))  # those bits are 1 / √2
        fraction = builder.bitcast(builder.sub(word, builder.shl(exponent, filled(23))), floats)
        return context.make_tuple(
            builder, signature.return_type, [fraction, builder.sitofp(exponent, floats)]
        )

    return types.UniTuple(value, 2)(value), build


@intrinsic
def _bits(_: Any, mask: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.zext(builder.bitcast(arguments[0], ir.IntType(WIDTH)), ir.IntType(64))

    return types.int64(mask), build


@intrinsic
def _lowest_bit(_: Any, value: Any) -> Any:
    return value(value), lambda context, builder, signature, given: builder.cttz(given[0], ir.IntType(1)(0))


#: load(array, i): elements i..i+15 of a C-contiguous array, counted flat. Bounds are not checked.
load: Any = _load
#: store(array, i, value): the reverse. The value may be a scalar.
store: Any = _store
#: gather(table, rows): the four columns of a C-contiguous (..., 4) table, at each lane's row, counted flat.
gather: Any = _gather
#: where(mask, yes, no): one of `yes` and `no` may be a scalar.
where: Any = _where
_fraction_and_exponent: Any = _split_float
#: bits(mask): an integer whose bit k is lane k of a comparison.
bits: Any = _bits
#: lowest_bit(integer): the position of its lowest set bit.
lowest_bit: Any = _lowest_bit


@lean_formula
def lesser(a: Any, b: Any) -> Any:
    return where(a < b, a, b)


@lean_formula
def greater(a: Any, b: Any) -> Any:
    return where(a > b, a, b)


@lean_formula
def log(value: Any) -> Any:
    """Of positive float32 lanes. LLVM's own would call the C library once for each lane."""
    fraction, exponent = _fraction_and_exponent(value)
    s = (fraction - 1) / (fraction + 1)
    square = s * s
    return exponent * math.log(2) + s * (2 + square * (2 / 3 + square * (2 / 5 + square * (2 / 7))))


def _define(function: Any, emit: Callable[..., Any], compares: bool = False) -> None:
    @type_callable(function)
    def infer(_: Any) -> Any:
        def result(left: Any, right: Any) -> Any:
            lanes = _lanes_of(left, right)
            return Lanes(types.boolean) if lanes and compares else lanes

        return result

    @lower_builtin(function, Lanes, Lanes)
    @lower_builtin(function, Lanes, types.Number)
    @lower_builtin(function, types.Number, Lanes)
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        lanes = _lanes_of(*signature.args)
        pairs = zip(arguments, signature.args, strict=True)
        return emit(builder, lanes.dtype, *(_spread(context, builder, *pair, lanes) for pair in pairs))


def _arithmetic(name: str) -> Callable[..., Any]:
    return lambda builder, dtype, a, b: getattr(builder, "f" * isinstance(dtype, types.Float) + name)(a, b)


def _comparison(symbol: str) -> Callable[..., Any]:
    def emit(builder: Any, dtype: Any, a: Any, b: Any) -> Any:
        if isinstance(dtype, types.Float):
            return builder.fcmp_ordered(symbol, a, b)
        return (builder.icmp_signed if dtype.signed else builder.icmp_unsigned)(symbol, a, b)

    return emit


for _function, _name in {
    operator.add: "add",
    operator.sub: "sub",
    operator.mul: "mul",
    operator.truediv: "div",
    operator.and_: "and_",
    operator.or_: "or_",
}.items():
    _define(_function, _arithmetic(_name))
for _function, _name in {operator.lt: "<", operator.gt: ">", operator.eq: "==", operator.ne: "!="}.items():
    _define(_function, _comparison(_name), compares=True)
