"""Sums held in vector registers, 64 columns to a value.

Numba keeps every array in memory, so a sum into one is loaded and stored again for each term.
Columns past a row's end read as zeros, and are never written.
"""

from typing import Any

import numba
import numpy as np
import torch
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from graphmill.common.jit import inline, prefetch
from graphmill.trainer.ops.cpu import openmp
from graphmill.trainer.ops.cpu.vectors import LONGEST_SUM

LANES = 64
_EDGES_AHEAD = 16
# With fewer or shorter registers these would be slow, and their callers need torch's OpenMP.
ARE_USED = torch.backends.cpu.get_cpu_capability() == "AVX512" and openmp.IS_LOADED

_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_ALIGNMENT = cgutils.int32_t(4)


@inline
def multiply(x: np.ndarray, weight: np.ndarray, out: np.ndarray, adds: bool, read: int, written: int) -> None:
    """Set `out[:, written:]` to `x @ weight[:, read:]`, or add that to it, as far as both have columns.

    Some columns after those may become zeros. Four rows share each load of the weight.
    """
    last = len(x) - 1
    for column in range(0, min(weight.shape[1] - read, out.shape[1] - written), LANES):
        to = written + column
        for i in range(0, len(x), 4):
            j, k, m = min(i + 1, last), min(i + 2, last), min(i + 3, last)
            a = b = c = d = _zeros()
            if adds:
                a, b, c, d = _load(out, i, to), _load(out, j, to), _load(out, k, to), _load(out, m, to)
            first, second, third, fourth = x[i], x[j], x[k], x[m]
            for n in range(len(weight)):
                values = _load(weight, n, read + column)
                a, b = _plus_scaled(a, first[n], values), _plus_scaled(b, second[n], values)
                c, d = _plus_scaled(c, third[n], values), _plus_scaled(d, fourth[n], values)
            _store(out, i, to, a)
            _store(out, j, to, b)
            _store(out, k, to, c)
            _store(out, m, to, d)


@inline
def sum_rows(
    x: np.ndarray, offsets: np.ndarray, sources: np.ndarray, weights: np.ndarray, out: np.ndarray
) -> None:
    """Sum each destination's sources. With no weights, take the mean."""
    for column in range(0, x.shape[1], 4 * LANES):
        for row in range(len(out)):
            start, end = offsets[row], offsets[row + 1]
            share, adds = np.float32(1) / np.float32(max(end - start, 1)), False
            while start < end or not adds:
                stop = min(start + LONGEST_SUM, end)
                _sum_run(x, sources, weights, share, (start, stop), out, row, column, adds)
                start, adds = stop, True


@inline
def _sum_run(
    x: np.ndarray,
    sources: np.ndarray,
    weights: np.ndarray,
    share: np.float32,
    edges: tuple[int, int],
    out: np.ndarray,
    row: int,
    column: int,
    adds: bool,
) -> None:
    """Take up to four times `LANES` columns, which is half of the registers."""
    width, last = min(x.shape[1] - column, 4 * LANES), len(sources) - 1
    starts_within_line = (np.int64(x.ctypes.data) | 4 * x.shape[1]) % 64 > 0  # of the cache
    lines = (width + 15) // 16 + starts_within_line
    a = b = c = d = _zeros()
    for edge in range(*edges):
        soon = np.int64(sources[np.uint64(min(edge + _EDGES_AHEAD, last))]) * x.shape[1] + column
        for line in range(lines):
            prefetch(x, soon + 16 * line)
        source, scale = sources[np.uint64(edge)], weights[np.uint64(edge)] if len(weights) else share
        a = _plus_scaled(a, scale, _load(x, source, column))
        if width > LANES:
            b = _plus_scaled(b, scale, _load(x, source, column + LANES))
        if width > 2 * LANES:
            c = _plus_scaled(c, scale, _load(x, source, column + 2 * LANES))
            d = _plus_scaled(d, scale, _load(x, source, column + 3 * LANES))
    _put(out, row, column, a, adds)
    if width > LANES:
        _put(out, row, column + LANES, b, adds)
    if width > 2 * LANES:
        _put(out, row, column + 2 * LANES, c, adds)
        _put(out, row, column + 3 * LANES, d, adds)


@inline
def _put(out: np.ndarray, row: int, column: int, values: Any, adds: bool) -> None:
    _store(out, row, column, _plus_scaled(values, np.float32(1), _load(out, row, column)) if adds else values)


class _Lanes(numba.types.Type):
    pass


_lanes = _Lanes("lanes")
register_model(_Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


@intrinsic
def _zeros(typing_context: Any) -> Any:
    return _lanes(), lambda *_: _VECTOR(None)


@intrinsic
def _load(typing_context: Any, matrix: Any, row: Any, column: Any) -> Any:
    """Return `matrix[row, column : column + LANES]`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address, mask = _locate(context, builder, signature, arguments)
        return _call(builder, "masked.load", _VECTOR, address, _ALIGNMENT, mask, _VECTOR(None))

    return _lanes(_checked(matrix), numba.intp, numba.intp), generate


@intrinsic
def _store(typing_context: Any, matrix: Any, row: Any, column: Any, values: Any) -> Any:
    """Set `matrix[row, column : column + LANES]`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address, mask = _locate(context, builder, signature, arguments)
        _call(builder, "masked.store", ir.VoidType(), arguments[3], address, _ALIGNMENT, mask)

    return numba.void(_checked(matrix), numba.intp, numba.intp, _lanes), generate


@intrinsic
def _plus_scaled(typing_context: Any, total: Any, scale: Any, values: Any) -> Any:
    """Return `total + scale * values`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        product = builder.fmul(_repeat(builder, arguments[1]), arguments[2], flags=["contract"])
        return builder.fadd(arguments[0], product, flags=["contract"])

    return _lanes(_lanes, numba.float32, _lanes), generate


def _checked(matrix: Any) -> Any:
    if (matrix.dtype, matrix.ndim, matrix.layout) != (numba.float32, 2, "C"):
        raise TypeError(f"lanes come from a contiguous float32 matrix, not {matrix}")
    return matrix


def _locate(context: Any, builder: Any, signature: Any, arguments: Any) -> tuple[Any, Any]:
    """Return the first value's address, and which lanes lie within the row."""
    matrix = context.make_array(signature.args[0])(context, builder, arguments[0])
    row, column = arguments[1:3]
    width = builder.extract_value(matrix.shape, 1)
    address = builder.gep(matrix.data, [builder.add(builder.mul(row, width), column)])
    left = _repeat(builder, builder.trunc(builder.sub(width, column), cgutils.int32_t))
    return builder.bitcast(address, _VECTOR.as_pointer()), builder.icmp_signed(
        "<", left.type([*range(LANES)]), left
    )


def _repeat(builder: Any, value: Any) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, LANES)(None), value, cgutils.int32_t(0))
    return builder.shuffle_vector(first, first, ir.VectorType(cgutils.int32_t, LANES)(None))


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    shape = ir.FunctionType(result, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, shape, f"llvm.{name}.v{LANES}f32.p0")
    return builder.call(function, arguments)
