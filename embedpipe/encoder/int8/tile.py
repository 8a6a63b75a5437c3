"""The inner loop of an int8 matrix product: a tile of sums that stays in the CPU's registers."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic

from embedpipe.encoder.int8.simd import broadcast, call

_FEATURES = set(cpu_target.target_context.codegen().magic_tuple()[2].split(","))
IS_SUPPORTED = {"+avx2", "+fma"} <= _FEATURES
_IS_WIDE = "+avx512bw" in _FEATURES
_HAS_VNNI = ("+avx512vnni" if _IS_WIDE else "+avxvnni") in _FEATURES

# 24 sums fit in 32 registers of 16 lanes, and 8 in 16 registers of 8 lanes, beside their operands.
ROWS, _REGISTERS_PER_ROW, _LANES = (6, 4, 16) if _IS_WIDE else (4, 2, 8)
COLUMNS = _REGISTERS_PER_ROW * _LANES
DEPTH = 4  # a lane adds up four products at a time
# Without VNNI two products meet in 16 bits, which 2 x 255 x 63 fits. All CPUs keep to it, and so agree.
LARGEST_WEIGHT = 63

_I32, _I64 = ir.IntType(32), ir.IntType(64)
_SUMS, _SHORTS, _BYTES = (ir.VectorType(ir.IntType(bits), _LANES * 32 // bits) for bits in (32, 16, 8))


def _add_products(builder: Any, sums: Any, unsigned: Any, signed: Any) -> Any:
    if _HAS_VNNI:
        return call(builder, f"llvm.x86.avx512.vpdpbusd.{32 * _LANES}", _SUMS, sums, unsigned, signed)
    multiply, widen = (
        ("llvm.x86.avx512.pmaddubs.w.512", "llvm.x86.avx512.pmaddw.d.512")
        if _IS_WIDE
        else ("llvm.x86.avx2.pmadd.ub.sw", "llvm.x86.avx2.pmadd.wd")
    )
    pairs = call(
        builder, multiply, _SHORTS, builder.bitcast(unsigned, _BYTES), builder.bitcast(signed, _BYTES)
    )
    return builder.add(sums, call(builder, widen, _SUMS, pairs, _SHORTS([1] * _SHORTS.count)))


@intrinsic
def multiply_tile(context: Any, sums: Any, codes: Any, first_row: Any, weights: Any, panel: Any) -> Any:
    """sums[ROWS, COLUMNS] = ROWS rows of uint8 `codes` times one panel of `weights`.

    The int8 weights are laid out as (panels, steps, COLUMNS, DEPTH), in the order in which they are read.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        out, left, right = (
            context.make_array(signature.args[i])(context, builder, values[i]) for i in (0, 1, 3)
        )
        steps = builder.extract_value(right.shape, 1)

        def element(array: Any, kind: Any, row: Any, row_length: Any, place: Any) -> Any:
            offset = builder.add(builder.mul(row, row_length), place)
            return builder.gep(builder.bitcast(array.data, kind.as_pointer()), [offset])

        tile = [
            [cgutils.alloca_once_value(builder, _SUMS(None)) for _ in range(_REGISTERS_PER_ROW)]
            for _ in range(ROWS)
        ]
        with cgutils.for_range(builder, steps) as step:
            line = builder.add(builder.mul(values[4], steps), step.index)
            columns = [
                builder.load(element(right, _SUMS, line, _I64(_REGISTERS_PER_ROW), _I64(index)), align=4)
                for index in range(_REGISTERS_PER_ROW)
            ]
            for row, registers in enumerate(tile):
                four_codes = builder.load(
                    element(left, _I32, builder.add(values[2], _I64(row)), steps, step.index)
                )
                repeated = broadcast(builder, four_codes, _LANES)
                for register, column in zip(registers, columns, strict=True):
                    builder.store(_add_products(builder, builder.load(register), repeated, column), register)
        for row, registers in enumerate(tile):
            for index, register in enumerate(registers):
                place = element(out, _SUMS, _I64(row), _I64(_REGISTERS_PER_ROW), _I64(index))
                builder.store(builder.load(register), place, align=4)

    return types.void(sums, codes, types.intp, weights, types.intp), generate
