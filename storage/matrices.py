"""A vector column as a float32 matrix in the working copy."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa

from graphmill.storage.working_copy import new_arrays


def filling(tables: Iterable[pa.Table], count: int, drafts: dict[str, Path]) -> Iterator[pa.Table]:
    """Pass on `count` rows, and copy their vectors to the drafts on the way, which spares decoding them."""
    first = 0
    with ExitStack() as files:
        for table in tables:
            if not first:
                matrices = dict(_opened(drafts, table.schema, count, files))
            for name, rows in matrices.items():
                fill(rows[first:], table[name])
            first += len(table)
            yield table


def _opened(
    drafts: dict[str, Path], schema: pa.Schema, count: int, files: ExitStack
) -> Iterator[tuple[str, np.ndarray]]:
    for name, draft in drafts.items():
        if pa.types.is_fixed_size_list(kind := schema.field(name).type):
            try:
                yield name, files.enter_context(new_matrix(draft, count, kind.list_size))
            except OSError:  # a full cache must not cost the import
                draft.unlink(missing_ok=True)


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
