"""A Numba type for 16 floats. Loops written with it are vectorised on any CPU, and round alike on all.

Arrays are addressed by flat offset, with no bounds check. A number stands for 16 copies of itself.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core.cgutils import get_or_insert_function
from numba.extending import intrinsic, models, overload, register_model

LANES = 16

_I32 = ir.IntType(32)
_FLOATS, _INTEGERS, _BYTES = (ir.VectorType(kind, LANES) for kind in (ir.FloatType(), _I32, ir.IntType(8)))


class _FloatsType(types.Type):  # type: ignore[misc]
    pass


_floats = _FloatsType("floats")
register_model(_FloatsType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _FLOATS))


def broadcast(builder: Any, value: Any, lanes: int) -> Any:
    single = builder.insert_element(ir.VectorType(value.type, lanes)(None), value, _I32(0))
    return builder.shuffle_vector(single, single, ir.VectorType(_I32, lanes)(None))


def call(builder: Any, name: str, returns: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(returns, [argument.type for argument in arguments])
    return builder.call(get_or_insert_function(builder.module, kind, name), arguments)


def _lanewise(emit: Callable[..., Any], returns: Any = _floats) -> Callable[..., Any]:
    """The typing function of an operation that `emit` writes in LLVM's terms."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        operands = [
            value
            if kind == _floats
            else broadcast(builder, context.cast(builder, value, kind, types.float32), LANES)
            for value, kind in zip(values, signature.args, strict=True)
        ]
        return emit(builder, *operands)

    by_operands: list[Callable[..., Any]] = [  # Numba takes no *operands
        lambda context, a: (returns(a), generate),
        lambda context, a, b: (returns(a, b), generate),
        lambda context, a, b, c: (returns(a, b, c), generate),
    ]
    return by_operands[emit.__code__.co_argcount - 2]


def _reduction(combine: Callable[..., Any]) -> Any:
    def emit(builder: Any, values: Any) -> Any:
        for distance in 8, 4, 2, 1:
            partners = _INTEGERS([lane ^ distance for lane in range(LANES)])
            values = combine(builder, values, builder.shuffle_vector(values, values, partners))
        return builder.extract_element(values, _I32(0))

    return intrinsic(_lanewise(emit, types.float32))


def _larger(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _smaller(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


def _power_of_two(builder: Any, exponents: Any) -> Any:
    biased = builder.add(builder.fptosi(exponents, _INTEGERS), _INTEGERS([127] * LANES))
    return builder.bitcast(builder.shl(biased, _INTEGERS([23] * LANES)), _FLOATS)


splat = intrinsic(_lanewise(lambda builder, a: a))
fma = intrinsic(_lanewise(lambda builder, a, b, c: call(builder, "llvm.fma.v16f32", _FLOATS, a, b, c)))
floor = intrinsic(_lanewise(lambda builder, a: call(builder, "llvm.floor.v16f32", _FLOATS, a)))
power_of_two = intrinsic(_lanewise(_power_of_two))
maximum, minimum = intrinsic(_lanewise(_larger)), intrinsic(_lanewise(_smaller))
largest, smallest = _reduction(_larger), _reduction(_smaller)
total = _reduction(lambda builder, a, b: builder.fadd(a, b))


def _define_operator(symbol: Any, instruction: str) -> None:
    operation = intrinsic(_lanewise(lambda builder, a, b: getattr(builder, instruction)(a, b)))
    overload(symbol)(lambda a, b: (lambda a, b: operation(a, b)) if _floats in (a, b) else None)


for _symbol, _instruction in ("add", "fadd"), ("sub", "fsub"), ("mul", "fmul"), ("truediv", "fdiv"):
    _define_operator(getattr(operator, _symbol), _instruction)


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, values[0]).data
    return builder.gep(data, [values[1]])


@intrinsic
def load(context: Any, array: Any, offset: Any) -> Any:
    """16 elements of a float32 or int32 array, as floats."""

    def generate(context: Any, builder: Any, *call_site: Any) -> Any:
        kind = _FLOATS if array.dtype == types.float32 else _INTEGERS
        loaded = builder.load(
            builder.bitcast(_address(context, builder, *call_site), kind.as_pointer()), align=4
        )
        return loaded if kind is _FLOATS else builder.sitofp(loaded, _FLOATS)

    return _floats(array, types.intp), generate


@intrinsic
def load_one(context: Any, array: Any, offset: Any) -> Any:
    def generate(context: Any, builder: Any, *call_site: Any) -> Any:
        return builder.load(_address(context, builder, *call_site))

    return array.dtype(array, types.intp), generate


@intrinsic
def store(context: Any, array: Any, offset: Any, floats: Any) -> Any:
    """Into a float32 array, or rounded down into a uint8 one."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        stored = values[2]
        if array.dtype == types.uint8:
            stored = builder.trunc(builder.fptosi(stored, _INTEGERS), _BYTES)
        address = _address(context, builder, signature, values)
        builder.store(stored, builder.bitcast(address, stored.type.as_pointer()), align=1)

    return types.void(array, types.intp, _floats), generate
