"""Sums of up to 64 columns at a time, held in vector registers.

Numba keeps every array in memory, so a sum into one is loaded and stored again for each term. Narrow rows
leave too little work to hide that. Columns past a row's end read as zeros, and are never written.
"""

from typing import Any

import numba
import numpy as np
import torch
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from graphmill.common.jit import inline
from graphmill.trainer.ops.cpu.vectors import prefetch_ahead

LANES = 64
# With fewer or shorter registers these are still right, but slow.
ARE_FAST = torch.backends.cpu.get_cpu_capability() == "AVX512"

_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_ALIGNMENT = cgutils.int32_t(4)


@inline
def multiply(x: np.ndarray, weight: np.ndarray, out: np.ndarray, adds: bool) -> None:
    """Set `out` to `x @ weight`, or add that to it. Four rows share each load of the weight."""
    last = len(x) - 1
    for column in range(0, weight.shape[1], LANES):
        for i in range(0, len(x), 4):
            j, k, m = min(i + 1, last), min(i + 2, last), min(i + 3, last)
            a = b = c = d = _zeros()
            if adds:
                a, b = _load(out, i, column), _load(out, j, column)
                c, d = _load(out, k, column), _load(out, m, column)
            for n in range(len(weight)):
                values = _load(weight, n, column)
                a, b = _plus_scaled(a, x[i, n], values), _plus_scaled(b, x[j, n], values)
                c, d = _plus_scaled(c, x[k, n], values), _plus_scaled(d, x[m, n], values)
            _store(out, i, column, a)
            _store(out, j, column, b)
            _store(out, k, column, c)
            _store(out, m, column, d)


@inline
def sum_narrow_rows(
    out: np.ndarray,
    row: int,
    x: np.ndarray,
    sources: np.ndarray,
    weights: np.ndarray,
    share: np.float32,
    start: int,
    stop: int,
) -> None:
    """Set `out[row]` to the sum of `x[sources[start:stop]]`, each times its weight or else `share`."""
    total = _zeros()
    for edge in range(start, stop):
        prefetch_ahead(x, sources, edge)
        total = _plus_scaled(total, weights[edge] if len(weights) else share, _load(x, sources[edge], 0))
    _store(out, row, 0, total)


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
