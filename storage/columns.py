"""The columns of one of a graph's tables, mapped from the working copy as they are first used."""

import os
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from graphmill.common.errors import InputError, suggest
from graphmill.common.files import Place
from graphmill.storage.manifest import StoredTable
from graphmill.storage.matrices import fill, new_matrix
from graphmill.storage.partitions import opened, read_partitions
from graphmill.storage.pieces import on_threads
from graphmill.storage.working_copy import derived, map_arrays, map_table


class Columns:
    keeps_vectors = True  # in this machine's working copy; a cluster's driver has no use for them

    def __init__(self, path: Place, version: int, table: StoredTable, noun: str) -> None:
        self.path, self.version, self.table, self.noun = path, version, table, noun
        self.count = table.count
        self._mapped: dict[tuple[str, ...], list[pa.RecordBatch]] = {}

    def __str__(self) -> str:
        return f"{self.path}@{self.version}"

    def column_type(self, name: str) -> pa.DataType:
        if name not in self.table.columns:
            raise InputError(
                f"The {self.noun}s of {self} have no column {name!r}. {suggest(name, self.table.columns)}"
            )
        if not self.table.partitions:
            raise InputError(f"{self} has no {self.noun}s.")
        return self._schema.field(name).type

    def column(self, name: str) -> pa.ChunkedArray:
        """Return a column of the table, in its stored order."""
        return self._map([name])[name]

    def take(self, names: Sequence[str], rows: np.ndarray) -> pa.RecordBatch:
        """Return some rows, in the given order, of any number of columns."""
        if (rows[1:] < rows[:-1]).any():
            ascending, places = np.unique(rows, return_inverse=True)
            return self.take(names, ascending).take(places)
        taken = {}
        for name in filter(self.has_matrix, names):
            vectors = self.vectors(name, rows)
            taken[name] = pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])
        if others := tuple(name for name in names if name not in taken):
            batches = self._batches(others)
            firsts = np.cumsum([0, *map(len, batches)])
            spans = np.split(rows, np.searchsorted(rows, firsts[1:-1]))
            pieces = [batches[i].take(span - firsts[i]) for i, span in enumerate(spans) if len(span)]
            taken |= zip(others, pa.concat_batches(pieces or [batches[0][:0]]).columns, strict=True)
        return pa.record_batch(taken)

    def has_matrix(self, name: str) -> bool:
        """Whether a column is a vector whose values were checked on import."""
        return name in self.table.features and self.table.columns[name].startswith("fixed_size_list")

    def matrix(self, name: str) -> np.ndarray:
        """Return a vector column as a read-only [rows, width] float32 array. Added nodes have zeros."""
        width = self.column_type(name).list_size

        def build(path: Path) -> None:
            with new_matrix(path, self.count, width) as rows:
                list(on_threads(lambda piece: fill(rows[piece[0] :], piece[1]), self._numbered(name)))

        return map_arrays(self.derive("matrix", name, build))[0].reshape(-1, width)

    def adopt_matrices(self, drafts: dict[str, Path]) -> None:
        """Move the drafts that exist into the working copy, as the files that `matrix` would build."""
        for name, draft in drafts.items():
            if draft.exists():
                self.derive("matrix", name, partial(os.replace, draft))

    def vectors(self, name: str, rows: np.ndarray) -> np.ndarray:
        """Return some rows of a vector column. Unless `keeps_vectors`, they must ascend."""
        if self.keeps_vectors:
            return self.matrix(name)[rows]
        taken = np.zeros((len(rows), self.column_type(name).list_size), np.float32)
        for first, vectors in self._numbered(name):
            span = slice(*np.searchsorted(rows, [first, first + len(vectors)]))
            fill(taken[span], vectors.take(rows[span] - first))
        return taken

    def derive(self, kind: str, recipe: str, build: Callable[[Path], None]) -> pa.Buffer:
        """Map a cached file that depends only on the table and on `recipe`."""
        return derived(kind, [recipe, *(part.checksum for part in self.table.partitions)], build)

    def _batches(self, names: tuple[str, ...]) -> list[pa.RecordBatch]:
        if names not in self._mapped:
            self._mapped[names] = self._map(list(names)).to_batches()
        return self._mapped[names]

    def _map(self, names: list[str]) -> pa.Table:
        """Map some columns, which one pass over the partitions reads."""
        schema = pa.schema({name: self.column_type(name) for name in names})

        def build(path: Path) -> None:
            with pa.ipc.new_file(path, schema) as writer:
                for table in self._read(*names):
                    writer.write_table(table)

        return map_table(self.derive("column", str(names), build))

    def _numbered(self, name: str) -> Iterator[tuple[int, pa.ChunkedArray]]:
        """Yield each piece of a column, after the number of its first row."""
        first = 0
        for table in self._read(name):
            yield first, table[name]
            first += len(table)

    def _read(self, *names: str) -> Iterator[pa.Table]:
        return read_partitions(self.path, self.table.partitions, list(names))

    @cached_property
    def _schema(self) -> pa.Schema:
        with opened(self.path, self.table.partitions[0]) as file:
            return file.schema_arrow
