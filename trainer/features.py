"""From a graph's raw columns to a model's input rows. The model owns this encoding, and saves it."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from pydantic import BaseModel

from graphmill.common.errors import InputError, examples
from graphmill.storage.columns import Columns
from graphmill.storage.ids import is_text
from graphmill.storage.vectors import is_number
from graphmill.storage.working_copy import map_arrays, new_arrays
from graphmill.trainer.ops import Rows, SparseRows

_CHUNK_VALUES = 2**22
_USABLE_SCALE = 0.01, 30.0  # of a vector's strongest dimension, as a root mean square
_MAX_SPARSE_DENSITY = 0.08
_MIN_SPARSE_WIDTH = 256
_MAX_CATEGORIES = 1024


class ColumnEncoding(BaseModel):
    """A number is standardised. A vector is used as it is, unless its scale would stall training."""

    name: str
    width: int | None = None  # of a vector
    mean: list[float] | None = None
    scale: list[float] | None = None
    missing: int = 0  # training rows without a value; if there were any, a flag follows the number

    @classmethod
    def fit(cls, table: Columns, name: str, rows: np.ndarray) -> Self:
        width = getattr(table.column_type(name), "list_size", None)
        encoding = cls(name=name, width=width)
        values = encoding._read(table, _spread(rows, width) if width else rows)
        if width:
            strongest = np.sqrt(np.einsum("ij,ij->j", values, values, dtype=np.float64).max() / len(values))
            if strongest == 0 or _USABLE_SCALE[0] <= strongest <= _USABLE_SCALE[1]:
                return encoding
        known = values[~np.isnan(values[:, 0])].astype(np.float64)
        encoding.missing = len(values) - len(known)
        known = known if len(known) else np.zeros((1, 1))
        is_constant = known.min(axis=0) == known.max(axis=0)
        encoding.mean, encoding.scale = (
            known.mean(axis=0).tolist(),
            np.where(is_constant, 1, known.std(axis=0)).tolist(),
        )
        return encoding

    @property
    def size(self) -> int:
        return (self.width or 1) + bool(self.missing)

    def encode(self, table: Columns, rows: np.ndarray) -> np.ndarray:
        values = self._read(table, rows)
        if self.mean is None:
            return values
        is_missing = np.isnan(values)
        values = np.where(is_missing, 0, (values - self.mean) / self.scale)
        return np.hstack([values, is_missing]) if self.missing else values

    def check(self, table: Columns) -> None:
        if getattr(table.column_type(self.name), "list_size", None) != self.width:
            expected = f"a vector of {self.width} values" if self.width else "a number"
            raise InputError(
                f"The model reads {self.name!r} as {expected}, but in {table} it is "
                f"{table.column_type(self.name)}. Import the graph with the model's feature columns."
            )

    def _read(self, table: Columns, rows: np.ndarray) -> np.ndarray:
        """Return [rows, width] values, with NaN for a missing number."""
        if self.width:
            return table.vectors(self.name, rows)
        values = table.column(self.name).take(rows)
        if is_text(values.type):  # CSV holds booleans as text
            with suppress(pa.ArrowInvalid):
                values = values.cast(pa.bool_())
        if not is_number(values.type) and values.null_count < len(values):
            raise InputError(
                f"The feature {self.name!r} holds {values.type} values, such as "
                f"{examples(values.drop_null()[:2].to_pylist())}. Use numbers such as 1200.5, "
                "booleans, or vectors such as [1, 2], or list it in model.categories."
            )
        return values.cast(pa.float64(), safe=False).to_numpy()[:, None]


class CategoryEncoding(BaseModel):
    """A flag for each value that the training rows hold. Any other value sets none."""

    name: str
    values: list[str]  # as text, so that 7 and "7" are the same code

    @classmethod
    def fit(cls, table: Columns, name: str, rows: np.ndarray) -> Self:
        (encoding := cls(name=name, values=[])).check(table)
        encoding.values = sorted(pc.unique(encoding._read(table, rows)).drop_null().to_pylist())
        if not 1 <= len(encoding.values) <= _MAX_CATEGORIES:
            raise InputError(
                f"The feature {name!r} has {len(encoding.values):,} distinct values in the training rows, "
                f"but a category needs from 1 to {_MAX_CATEGORIES:,}. Take it out of model.categories."
            )
        return encoding

    @property
    def size(self) -> int:
        return len(self.values)

    def encode(self, table: Columns, rows: np.ndarray) -> np.ndarray:
        places = pc.index_in(self._read(table, rows), pa.array(self.values)).fill_null(-1)
        return np.equal.outer(places.to_numpy(), np.arange(self.size))

    def check(self, table: Columns) -> None:
        if pa.types.is_nested(kind := table.column_type(self.name)):
            raise InputError(f"The feature {self.name!r} has the type {kind}. A category is a code or text.")

    def _read(self, table: Columns, rows: np.ndarray) -> pa.ChunkedArray:
        return table.column(self.name).take(rows).cast(pa.string())


class Encoder(BaseModel):
    """With no features, a row is a constant 1, or else the network learns it."""

    columns: list[ColumnEncoding]
    categories: list[CategoryEncoding] = []
    learned: tuple[int, int] | None = None  # the shape of the network's own table

    @classmethod
    def fit(cls, table: Columns, rows: np.ndarray, categories: Sequence[str] = ()) -> Self:
        """Learn the encoding of the graph's feature columns from the training rows alone."""
        names = table.table.features
        return cls(
            columns=[ColumnEncoding.fit(table, name, rows) for name in names if name not in categories],
            categories=[CategoryEncoding.fit(table, name, rows) for name in names if name in categories],
        )

    @property
    def parts(self) -> list[ColumnEncoding | CategoryEncoding]:
        return [*self.columns, *self.categories]

    @property
    def width(self) -> int:
        return self.learned[1] if self.learned else sum(part.size for part in self.parts) or 1

    def encode(self, table: Columns, *, may_be_sparse: bool = True) -> Rows:
        """Return every input row, mapped from the working copy. The memory is read-only."""
        if not self.parts:
            return torch.ones(table.count, 0 if self.learned else 1)
        for part in self.parts:
            part.check(table)
        dense = self._dense(table)
        if not may_be_sparse or self.width < _MIN_SPARSE_WIDTH or _density(dense) > _MAX_SPARSE_DENSITY:
            return shared(dense)
        path = table.derive("sparse", self.model_dump_json(), lambda path: _write_sparse(path, dense))
        offsets, columns, values = map(shared, map_arrays(path))
        return SparseRows.from_csr(offsets, columns, values, self.width)

    def _dense(self, table: Columns) -> np.ndarray:
        if len(self.parts) == len(self.columns) == 1 and self.columns[0].mean is None:
            return table.matrix(self.columns[0].name)

        def build(path: Path) -> None:
            with new_arrays(path, values=(np.float32, table.count * self.width)) as (values,):
                for chunk in _chunks(table.count, self.width):
                    rows = np.arange(chunk.start, chunk.stop)
                    values.reshape(-1, self.width)[chunk] = np.hstack(
                        [c.encode(table, rows) for c in self.parts]
                    )

        return map_arrays(table.derive("encoded", self.model_dump_json(), build))[0].reshape(-1, self.width)


def _write_sparse(path: Path, dense: np.ndarray) -> None:
    chunks = list(_chunks(*dense.shape))
    counts = np.concatenate([[0], *(np.count_nonzero(dense[chunk], axis=1) for chunk in chunks)])
    total = int(counts.sum())
    with new_arrays(
        path, offsets=(np.int64, len(counts)), columns=(np.int32, total), values=(np.float32, total)
    ) as arrays:
        offsets, columns, values = arrays
        np.cumsum(counts, out=offsets)
        for chunk in chunks:
            places, span = np.flatnonzero(dense[chunk] != 0), slice(offsets[chunk.start], offsets[chunk.stop])
            columns[span], values[span] = places % dense.shape[1], dense[chunk].ravel()[places]


def _density(dense: np.ndarray) -> float:
    sample = dense[_spread(np.arange(len(dense)), 16 * dense.shape[1])]
    return np.count_nonzero(sample) / sample.size


def _chunks(rows: int, width: int) -> Iterator[slice]:
    step = max(1, _CHUNK_VALUES // width)
    return (slice(first, min(first + step, rows)) for first in range(0, rows, step))


def _spread(rows: np.ndarray, width: int) -> np.ndarray:
    """Return evenly spaced rows, few enough to copy."""
    return rows[:: 1 + len(rows) * width // _CHUNK_VALUES]


def shared(array: np.ndarray) -> torch.Tensor:
    with warnings.catch_warnings(action="ignore"):  # torch has no read-only tensors, and says so
        return torch.from_numpy(array)
