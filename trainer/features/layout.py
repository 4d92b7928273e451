"""Encoded columns side by side, as dense or sparse rows. A whole table goes to a file, chunk by chunk."""

import tempfile
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch

from graphmill.storage.columns import Columns
from graphmill.storage.working_copy import new_arrays
from graphmill.trainer.features.encoding import Encoding, Entries

_CHUNK_VALUES = 2**22
_MIN_CHUNK_ROWS = 256


def dense_rows(
    parts: Sequence[Encoding], values: pa.RecordBatch, out: np.ndarray | None = None
) -> np.ndarray:
    """Return the encoded rows, in `out` if it is given, which must hold zeros."""
    out = np.zeros((len(values), sum(part.size for part in parts)), np.float32) if out is None else out
    for first, block in _blocks(parts, values):
        if isinstance(block, Entries):
            out[block.rows, first + block.columns] = block.values
        else:
            out[:, first : first + block.shape[1]] = block
    return out


def write_dense(path: Path, parts: Sequence[Encoding], table: Columns) -> None:
    width = sum(part.size for part in parts)
    with new_arrays(path, values=(np.float32, table.count * width)) as (out,):
        for rows, values in _chunks(parts, table):
            dense_rows(parts, values, out.reshape(-1, width)[rows])


def write_sparse(path: Path, parts: Sequence[Encoding], table: Columns) -> None:
    """The file's size is known only at the end, so the entries wait in two others."""
    offsets = np.zeros(table.count + 1, np.int64)
    with (
        tempfile.TemporaryFile(dir=path.parent) as columns,
        tempfile.TemporaryFile(dir=path.parent) as values,
    ):
        for rows, chunk in _chunks(parts, table):
            entries = _sparse_rows(parts, chunk)
            offsets[1:][rows] = np.bincount(entries.rows, minlength=len(chunk))
            columns.write(entries.columns.astype(np.int32).data)
            values.write(entries.values.astype(np.float32).data)
        total = int(offsets.sum())
        with new_arrays(
            path, offsets=(np.int64, len(offsets)), columns=(np.int32, total), values=(np.float32, total)
        ) as arrays:
            np.cumsum(offsets, out=arrays[0])
            for file, array in zip((columns, values), arrays[1:], strict=True):
                file.seek(0)
                file.readinto(array.data)


def shared(array: np.ndarray) -> torch.Tensor:
    with warnings.catch_warnings(action="ignore"):  # torch has no read-only tensors, and says so
        return torch.from_numpy(array)


def _sparse_rows(parts: Sequence[Encoding], values: pa.RecordBatch) -> Entries:
    found = []
    for first, block in _blocks(parts, values):
        if not isinstance(block, Entries):
            places = np.flatnonzero(block != 0)
            block = Entries(places // block.shape[1], places % block.shape[1], block.ravel()[places])
        found.append(block._replace(columns=first + block.columns))
    rows, columns, numbers = map(np.concatenate, zip(*found, strict=True))
    order = np.argsort(rows, kind="stable")
    return Entries(rows[order], columns[order], numbers[order])


def _blocks(parts: Sequence[Encoding], values: pa.RecordBatch) -> Iterator[tuple[int, np.ndarray | Entries]]:
    first = 0
    for part in parts:
        yield first, part.encode(values[part.name])
        first += part.size


def _chunks(parts: Sequence[Encoding], table: Columns) -> Iterator[tuple[slice, pa.RecordBatch]]:
    names = [part.name for part in parts]
    step = max(_MIN_CHUNK_ROWS, _CHUNK_VALUES // sum(part.row_cost for part in parts))
    for first in range(0, table.count, step):
        stop = min(first + step, table.count)
        yield slice(first, stop), table.take(names, np.arange(first, stop))
