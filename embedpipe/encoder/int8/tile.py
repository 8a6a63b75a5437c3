"""The inner loop of an int8 matrix product: a tile of sums that stays in the CPU's registers."""

from collections.abc import Callable, Iterator
from itertools import product
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic

from embedpipe.encoder.int8.simd import broadcast, call

Operands = Callable[[Any], Iterator[tuple[Any, Any]]]  # a step's codes and weights, for each register

_FEATURES = set(cpu_target.target_context.codegen().magic_tuple()[2].split(","))
IS_SUPPORTED = {"+avx2", "+fma"} <= _FEATURES
_IS_WIDE = "+avx512bw" in _FEATURES
_HAS_VNNI = ("+avx512vnni" if _IS_WIDE else "+avxvnni") in _FEATURES

# 24 sums fit in 32 registers of 16 lanes, and 8 in 16 registers of 8 lanes, beside their operands.
ROWS, _REGISTERS_PER_ROW, _LANES = (6, 4, 16) if _IS_WIDE else (4, 2, 8)
COLUMNS = _REGISTERS_PER_ROW * _LANES
DEPTH = 4  # a lane takes four inputs in a step
# Without VNNI, each half of a lane adds up its two products in 16 bits. Widening costs as much as
# multiplying, so it waits for several steps. Nothing overflows while the weights of one sign that meet
# there add up to 128 at most, as 255 x 128 < 2 ** 15. All CPUs keep to that, and so agree.
STEPS_PER_WIDENING, LARGEST_WEIGHT_SUM = 4, 128

_I32, _I64 = ir.IntType(32), ir.IntType(64)
_SUMS, _SHORTS, _BYTES = (ir.VectorType(ir.IntType(bits), _LANES * 32 // bits) for bits in (32, 16, 8))
_MULTIPLY, _WIDEN = (
    ("llvm.x86.avx512.pmaddubs.w.512", "llvm.x86.avx512.pmaddw.d.512")
    if _IS_WIDE
    else ("llvm.x86.avx2.pmadd.ub.sw", "llvm.x86.avx2.pmadd.wd")
)
_PLACES = list(product(range(ROWS), range(_REGISTERS_PER_ROW)))


def _sum_with_vnni(builder: Any, steps: Any, operands: Operands, tile: list[Any]) -> None:
    registers = [cgutils.alloca_once_value(builder, _SUMS(None)) for _ in tile]
    with cgutils.for_range(builder, steps) as step:
        for register, pair in zip(registers, operands(step.index), strict=True):
            sums = call(
                builder, f"llvm.x86.avx512.vpdpbusd.{32 * _LANES}", _SUMS, builder.load(register), *pair
            )
            builder.store(sums, register)
    for register, place in zip(registers, tile, strict=True):
        builder.store(builder.load(register), place, align=4)


def _sum_in_16_bits(builder: Any, steps: Any, operands: Operands, tile: list[Any]) -> None:
    for place in tile:
        builder.store(_SUMS(None), place, align=4)
    with cgutils.for_range_slice(builder, _I64(0), steps, _I64(STEPS_PER_WIDENING)) as (first, _):
        shorts = [_SHORTS(None)] * len(tile)
        for step in range(STEPS_PER_WIDENING):
            for index, pair in enumerate(operands(builder.add(first, _I64(step)))):
                products = call(builder, _MULTIPLY, _SHORTS, *(builder.bitcast(x, _BYTES) for x in pair))
                shorts[index] = _pinned(builder, builder.add(shorts[index], products))
        for short, place in zip(shorts, tile, strict=True):
            widened = call(builder, _WIDEN, _SUMS, short, _SHORTS([1] * _SHORTS.count))
            builder.store(builder.add(builder.load(place, align=4), widened), place, align=4)


def _pinned(builder: Any, value: Any) -> Any:
    """The value, through an empty instruction. LLVM would otherwise reorder the sums, and spill them."""
    return builder.asm(ir.FunctionType(value.type, [value.type]), "", "=v,0", [value], side_effect=True)


@intrinsic
def multiply_tile(context: Any, sums: Any, codes: Any, first_row: Any, weights: Any, panel: Any) -> Any:
    """sums[ROWS, COLUMNS] = ROWS rows of uint8 `codes` times one panel of `weights`.

    The int8 weights are laid out as (panels, steps, COLUMNS, DEPTH), in the order in which they are read.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        out, left, right = (
            context.make_array(signature.args[i])(context, builder, values[i]) for i in (0, 1, 3)
        )
        steps, per_row = builder.extract_value(right.shape, 1), _I64(_REGISTERS_PER_ROW)

        def element(array: Any, kind: Any, row: Any, row_length: Any, place: Any) -> Any:
            offset = builder.add(builder.mul(row, row_length), place)
            return builder.gep(builder.bitcast(array.data, kind.as_pointer()), [offset])

        def operands(step: Any) -> Iterator[tuple[Any, Any]]:
            line = builder.add(builder.mul(values[4], steps), step)
            columns = [
                builder.load(element(right, _SUMS, line, per_row, _I64(index)), align=4)
                for index in range(_REGISTERS_PER_ROW)
            ]
            for row in range(ROWS):
                four_codes = builder.load(element(left, _I32, builder.add(values[2], _I64(row)), steps, step))
                repeated = broadcast(builder, four_codes, _LANES)
                yield from ((repeated, column) for column in columns)

        tile = [element(out, _SUMS, _I64(row), per_row, _I64(index)) for row, index in _PLACES]
        (_sum_with_vnni if _HAS_VNNI else _sum_in_16_bits)(builder, steps, operands, tile)

    return types.void(sums, codes, types.intp, weights, types.intp), generate
