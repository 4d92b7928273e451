"""A vector column as a float32 matrix in the working copy."""

import secrets
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa

from graphmill.common.files import scratch_folder
from graphmill.storage.working_copy import new_arrays


class MatrixDrafts:
    """Fills matrices from rows on their way to the partitions, which spares decoding them again."""

    def __init__(self, count: int, features: list[str]) -> None:
        self._count, self._features, self._done = count, features, 0
        self._paths: dict[str, Path] = {}
        self._matrices: dict[str, np.ndarray] = {}
        self._files = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *fault: Any) -> None:
        self._files.__exit__(*fault)
        for path in self._paths.values():
            path.unlink(missing_ok=True)

    def copy(self, table: pa.Table) -> pa.Table:
        """Take the vectors of the next rows, and hand the rows on."""
        for name in self._features:
            if pa.types.is_fixed_size_list(kind := table[name].type):
                fill(self._matrix(name, kind.list_size)[self._done :], table[name])
        self._done += len(table)
        return table

    def finished(self) -> dict[str, Path]:
        self._files.close()
        return self._paths

    def _matrix(self, name: str, width: int) -> np.ndarray:
        if name not in self._matrices:
            self._paths[name] = path = scratch_folder() / secrets.token_hex(8)
            self._matrices[name] = self._files.enter_context(new_matrix(path, self._count, width))
        return self._matrices[name]


@contextmanager
def new_matrix(path: Path, count: int, width: int) -> Iterator[np.ndarray]:
    with new_arrays(path, values=(np.float32, count * width)) as (values,):
        yield values.reshape(-1, width)


def fill(rows: np.ndarray, vectors: pa.ChunkedArray) -> None:
    """Copy vectors to the first rows. A missing one leaves its row as it was."""
    for chunk in vectors.chunks:
        present = np.asarray(chunk.is_valid()) if chunk.null_count else slice(None)
        rows[: len(chunk)][present] = chunk.flatten().to_numpy().reshape(-1, rows.shape[1])
        rows = rows[len(chunk) :]
