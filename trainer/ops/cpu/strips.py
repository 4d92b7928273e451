"""Strips: 16 floats held in registers, with arithmetic, on any processor.

Numba's own loops start with checks and end with remainders, which on a head of 16 columns or a node of
5 neighbours cost more than the work. A strip takes such a loop in one step, under a mask.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
import torch
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from graphmill.common.jit import inline
from graphmill.trainer.ops.cpu.vectors import LONGEST_SUM, prefetch_ahead

STRIP = 16
Strip = Any
Span = tuple[int, int]
Place = tuple[np.ndarray, int, int]  # a matrix, a row and a column

_FLOATS, _WORDS = (ir.VectorType(kind, STRIP) for kind in (ir.FloatType(), cgutils.int32_t))
_SUFFIX = f"v{STRIP}f32"
_ALIGNMENT = cgutils.int32_t(4)
_MASKS_ARE_SLOW = not torch.backends.cpu.get_cpu_capability().startswith("AVX")  # they go value by value
_ROUNDER = 1.5 * 2**23 + 127  # adding it rounds a float32, and leaves that plus 127 in the lowest bits
_LEAST_POWER = -80.0  # of e; lower ones count as zero, since denormal numbers are slow


@inline
def sum_rows(
    x: np.ndarray,
    column: int,
    width: int,
    rows: np.ndarray,
    weights: np.ndarray,
    span: Span,
    to: Place,
    adds: bool,
) -> None:
    """Write `weights[span] @ x[rows[span], column : column + width]` to a place, or add it."""
    first, end = span
    while first < end or not adds:
        stop = min(first + LONGEST_SUM, end)
        _sum_run(x, column, width, rows, weights, (first, stop), to, adds)
        first, adds = stop, True


@inline
def _sum_run(
    x: np.ndarray,
    column: int,
    width: int,
    rows: np.ndarray,
    weights: np.ndarray,
    span: Span,
    to: Place,
    adds: bool,
) -> None:
    """Wide rows go four strips at a time, whose sums do not wait for one another."""
    j = 0
    while width - j > 2 * STRIP:
        a = b = c = d = filled(0)
        for i in indices(*span):
            a += weights[i] * load((x, rows[i], column), j, width)
            b += weights[i] * load((x, rows[i], column), j + STRIP, width)
            c += weights[i] * load((x, rows[i], column), j + 2 * STRIP, width)
            d += weights[i] * load((x, rows[i], column), j + 3 * STRIP, width)
        store(to, j, width, a, adds)
        store(to, j + STRIP, width, b, adds)
        store(to, j + 2 * STRIP, width, c, adds)
        store(to, j + 3 * STRIP, width, d, adds)
        j += 4 * STRIP
    while j < width:
        a = filled(0)
        for i in indices(*span):
            a += weights[i] * load((x, rows[i], column), j, width)
        store(to, j, width, a, adds)
        j += STRIP


@inline
def dot(a: Place, b: Place, width: int) -> np.float32:
    """Return the product of the `width` values at two places."""
    total, j = filled(0), 0
    while j + STRIP < width:  # these need no mask
        total += load(a, j, j + STRIP) * load(b, j, j + STRIP)
        j += STRIP
    return summed(total + load(a, j, width) * load(b, j, width))


@inline
def prefetch_rows(x: np.ndarray, rows: np.ndarray, span: Span) -> None:
    for i in range(*span):
        prefetch_ahead(x, rows, i)


@inline
def indices(first: int, end: int) -> range:
    """Return an unsigned range, so that indexing by it does not test for negatives."""
    return range(np.uint64(first), np.uint64(end))


@inline
def exp(x: Strip) -> Strip:
    """Return e to some powers that are at most 0, to a few units in the last place."""
    rounded = x * (1 / math.log(2)) + _ROUNDER
    rest = x - (rounded - _ROUNDER) * math.log(2)
    series = filled(1 / 720)
    for coefficient in (1 / 120, 1 / 24, 1 / 6, 1 / 2, 1.0, 1.0):  # Taylor's
        series = series * rest + coefficient
    return if_positive(_LEAST_POWER - x, 0, series * _as_exponent(rounded))


@inline
def load(place: Place, j: int, width: int, beyond: float = 0) -> Strip:
    """Return the strip that starts at the j-th of a place's `width` values. `beyond` fills what is left."""
    matrix, row, column = place
    if _MASKS_ARE_SLOW and width - j >= STRIP:
        return _load(matrix, row, column + j, STRIP, beyond)
    return _load(matrix, row, column + j, width - j, beyond)


@inline
def store(place: Place, j: int, width: int, values: Strip, adds: bool = False) -> None:
    """Set the strip that `load` would return, or add to it."""
    matrix, row, column = place
    if adds:
        values += load(place, j, width)
    if _MASKS_ARE_SLOW and width - j >= STRIP:
        _store(matrix, row, column + j, STRIP, values)
    else:
        _store(matrix, row, column + j, width - j, values)


class _StripType(numba.types.Type):
    pass


_strip = _StripType("strip")
register_model(_StripType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _FLOATS))


def _on_strips(result: Any, kinds: tuple[Any, ...], build: Callable[..., Any]) -> Any:
    """Return an intrinsic that calls `build(builder, *strips)`. A number stands for a strip of itself."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        strips = [
            value if kind == _strip else _repeat(builder, context.cast(builder, value, kind, numba.float32))
            for kind, value in zip(signature.args, values, strict=True)
        ]
        return build(builder, *strips)

    return result(*kinds), generate


def _define(instruction: str, *operations: Any) -> None:
    def build(builder: Any, a: Any, b: Any) -> Any:
        return getattr(builder, instruction)(a, b, flags=["contract"])  # and no reordering

    for operation in operations:
        type_callable(operation)(lambda context: lambda a, b: _strip if _strip in (a, b) else None)
        for kinds in (
            (_StripType, _StripType),
            (_StripType, numba.types.Number),
            (numba.types.Number, _StripType),
        ):
            lower_builtin(operation, *kinds)(_on_strips(_strip, (), build)[1])


_define("fadd", operator.add, operator.iadd)
_define("fsub", operator.sub, operator.isub)
_define("fmul", operator.mul)
_define("fdiv", operator.truediv)


@intrinsic
def filled(typing_context: Any, value: Any) -> Any:
    return _on_strips(_strip, (value,), lambda builder, strip: strip)


@intrinsic
def if_positive(typing_context: Any, test: Any, then: Any, otherwise: Any) -> Any:
    """Like `np.where(test > 0, then, otherwise)`."""

    def build(builder: Any, test: Any, *choices: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", test, _FLOATS(None)), *choices)

    return _on_strips(_strip, (test, then, otherwise), build)


@intrinsic
def sqrt(typing_context: Any, strip: Any) -> Any:
    return _on_strips(
        _strip, (strip,), lambda builder, strip: _call(builder, f"sqrt.{_SUFFIX}", _FLOATS, strip)
    )


@intrinsic
def summed(typing_context: Any, strip: Any) -> Any:
    return _folding(strip, lambda builder, a, b: builder.fadd(a, b, flags=["contract"]))


@intrinsic
def greatest(typing_context: Any, strip: Any) -> Any:
    """It may pass over a NaN."""
    return _folding(strip, lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))


def _folding(kind: Any, join: Callable[..., Any]) -> Any:
    def build(builder: Any, strip: Any) -> Any:
        while half := strip.type.count // 2:
            picks = (ir.VectorType(cgutils.int32_t, half)([*range(at, at + half)]) for at in (0, half))
            strip = join(builder, *(builder.shuffle_vector(strip, strip, pick) for pick in picks))
        return builder.extract_element(strip, cgutils.int32_t(0))

    return _on_strips(numba.float32, (kind,), build)


@intrinsic
def _as_exponent(typing_context: Any, strip: Any) -> Any:
    """Move the lowest bits to the exponent's place."""

    def build(builder: Any, strip: Any) -> Any:
        return builder.bitcast(builder.shl(builder.bitcast(strip, _WORDS), _WORDS([23] * STRIP)), _FLOATS)

    return _on_strips(_strip, (strip,), build)


@intrinsic
def _load(typing_context: Any, matrix: Any, row: Any, column: Any, count: Any, beyond: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address, mask = _locate(context, builder, signature, arguments)
        return _call(
            builder,
            f"masked.load.{_SUFFIX}.p0",
            _FLOATS,
            address,
            _ALIGNMENT,
            mask,
            _repeat(builder, arguments[4]),
        )

    return _strip(*_place(matrix), numba.float32), generate


@intrinsic
def _store(typing_context: Any, matrix: Any, row: Any, column: Any, count: Any, values: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address, mask = _locate(context, builder, signature, arguments)
        _call(builder, f"masked.store.{_SUFFIX}.p0", ir.VoidType(), arguments[4], address, _ALIGNMENT, mask)

    return numba.void(*_place(matrix), _strip), generate


def _place(matrix: Any) -> tuple[Any, ...]:
    if (matrix.dtype, matrix.ndim, matrix.layout) != (numba.float32, 2, "C"):
        raise TypeError(f"strips come from a contiguous float32 matrix, not {matrix}")
    return matrix, numba.intp, numba.intp, numba.intp


def _locate(context: Any, builder: Any, signature: Any, arguments: Any) -> tuple[Any, Any]:
    """Return the first value's address, and a mask of the first `count` values."""
    matrix = context.make_array(signature.args[0])(context, builder, arguments[0])
    row, column, count = arguments[1:4]
    position = builder.add(builder.mul(row, builder.extract_value(matrix.shape, 1)), column)
    address = builder.bitcast(builder.gep(matrix.data, [position]), _FLOATS.as_pointer())
    counts = _repeat(builder, builder.trunc(count, cgutils.int32_t))
    return address, builder.icmp_signed("<", _WORDS([*range(STRIP)]), counts)


def _repeat(builder: Any, value: Any) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, STRIP)(None), value, cgutils.int32_t(0))
    return builder.shuffle_vector(first, first, _WORDS(None))


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    shape = ir.FunctionType(result, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, shape, f"llvm.{name}")
    return builder.call(function, arguments)
