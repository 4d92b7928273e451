"""Kinds of Arrow type, and the plain equivalents of those that only some writers use."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphmill.common.errors import InputError

MAX_WIDTH = 2**17
_SPARK_VECTOR = ["type", "size", "indices", "values"]


def is_text(kind: pa.DataType) -> bool:
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind))


def is_list(kind: pa.DataType) -> bool:
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind))


def is_number(kind: pa.DataType) -> bool:
    tests = pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean
    return any(test(kind) for test in tests)


def check_width(place: str, width: int) -> None:
    if width > MAX_WIDTH:
        raise InputError(
            f"{place} has vectors of {width:,} values, and the limit is {MAX_WIDTH:,}. Make them narrower."
        )


def plain_type(kind: pa.DataType) -> pa.DataType:
    if kind == pa.uuid() or pa.types.is_string_view(kind):
        return pa.string()
    if isinstance(kind, pa.BaseExtensionType):
        return plain_type(kind.storage_type)
    if pa.types.is_dictionary(kind):
        return plain_type(kind.value_type)
    if _is_spark_vector(kind):
        return pa.list_(pa.float32())
    if is_list(kind):
        is_false_vector = pa.types.is_fixed_size_list(kind) and not is_number(kind.value_type)
        if (item := plain_type(kind.value_type)) != kind.value_type or is_false_vector:
            return pa.list_(item)
    return kind


def plain_batches(
    batch: pa.RecordBatch, schema: pa.Schema, size: int, table: str
) -> Iterator[pa.RecordBatch]:
    """Give a batch these types. Sparse vectors grow, so they come a few rows at a time."""
    if batch.schema.equals(schema):
        yield batch
        return
    width = 0
    for name, values in zip(schema.names, batch.columns, strict=True):
        if _is_spark_vector(values.type):
            check_width(f"{table}: column {name!r}", stated := pc.max(values.field("size")).as_py() or 0)
            width += stated
    step = 1 + (size // (4 * width) if width else len(batch))
    for first in range(0, len(batch), step):
        yield pa.record_batch(
            list(map(_plain, batch[first : first + step].columns, schema.types)), schema=schema
        )


def _plain(values: pa.Array, kind: pa.DataType) -> pa.Array:
    if values.type == pa.uuid():
        return pa.array([value and str(value) for value in values.to_pylist()], kind)
    return (_dense(values) if _is_spark_vector(values.type) else values).cast(kind)


def _is_spark_vector(kind: pa.DataType) -> bool:
    return pa.types.is_struct(kind) and kind.names == _SPARK_VECTOR


def _dense(vectors: pa.StructArray) -> pa.ListArray:
    """A sparse vector has a size and indices. A dense one has only values."""
    _, sizes, indices, values = vectors.flatten()
    counts = pc.list_value_length(values).fill_null(0).to_numpy()
    is_sparse = np.asarray(sizes.is_valid())
    widths = np.where(is_sparse, sizes.fill_null(0), counts).clip(0)
    offsets = np.concatenate([[0], np.cumsum(widths)])
    rows = np.repeat(np.arange(len(vectors)), counts)
    places = np.arange(len(rows)) - (np.cumsum(counts) - counts)[rows]
    stated = np.asarray(indices.filter(is_sparse).flatten())
    if (
        len(stated) != is_sparse[rows].sum()
        or not ((stated >= 0) & (stated < widths[rows][is_sparse[rows]])).all()
    ):
        raise pa.ArrowInvalid("a sparse vector's indices do not fit its size or its values.")
    places[is_sparse[rows]] = stated
    numbers = np.zeros(offsets[-1], np.float32)
    numbers[offsets[rows] + places] = values.flatten().cast(pa.float32(), safe=False).to_numpy(False)
    return pa.ListArray.from_arrays(offsets.astype(np.int32), numbers, mask=vectors.is_null())
