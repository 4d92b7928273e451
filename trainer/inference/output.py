"""Predictions on their way to Parquet: one file from one worker, or a folder of parts from several."""

import re
import secrets
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import chain, islice
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from graphmill.common.errors import InputError, examples
from graphmill.common.files import Place, atomic, remove_folder, write_text
from graphmill.storage.pieces import regroup

_ROW_GROUP_BYTES = 2**25
_ROW_GROUPS_IN_PART = 16
_PART = re.compile(r"worker-\d{4}-\d{5}\.parquet")


def write_file(out: Place, batches: Iterator[pa.RecordBatch]) -> int:
    """Return the number of rows written."""
    if isinstance(out, Path) and out.is_dir():
        raise InputError(f"{out} is a folder. Name a file, such as {out / 'predictions.parquet'}.")
    return _write(out, regroup(batches, _ROW_GROUP_BYTES))


def write_parts(folder: Place, rank: int, batches: Iterator[pa.RecordBatch]) -> dict[str, int]:
    """Write one worker's rows as files of a bounded size. Return their names, and the rows in each."""
    tables, parts = regroup(batches, _ROW_GROUP_BYTES), dict[str, int]()
    for first in tables:
        name = f"worker-{rank:04}-{len(parts):05}.parquet"
        parts[name] = _write(folder / name, chain([first], islice(tables, _ROW_GROUPS_IN_PART - 1)))
    return parts


class PartedOutput:
    """Workers write to a folder that readers skip. Only when all have ended do the parts replace the old."""

    def __init__(self, folder: Place) -> None:
        if folder.is_file():
            raise InputError(f"{folder} is a file, but several workers write a folder. Name a new one.")
        names = [str(path).removeprefix(f"{folder}/") for path in folder.glob("**/*")]
        if others := [name for name in names if not (name.startswith("_") or _PART.fullmatch(name))]:
            raise InputError(f"{folder} holds other files, such as {examples(others)}. Name a new folder.")
        self._folder, self.draft = folder, folder / f"_draft-{secrets.token_hex(8)}"
        self.marker = self.draft / "_STARTED"  # by which a worker knows that it sees the same folder

    def __enter__(self) -> None:
        write_text(self.marker, "")

    def __exit__(self, *fault: object) -> None:
        remove_folder(self.draft)

    def publish(self, parts: list[str]) -> None:
        for old in [self._folder / "_SUCCESS", *self._folder.glob("worker-*.parquet")]:
            old.unlink(missing_ok=True)
        for name in parts:
            (self.draft / name).replace(self._folder / name)  # type: ignore[arg-type]
        write_text(self._folder / "_SUCCESS", "")


def _write(out: Place, tables: Iterator[pa.Table]) -> int:
    with atomic(out) as draft, ExitStack() as stack:
        writer, rows = None, 0
        for table in tables:
            writer = writer or stack.enter_context(_writer(draft, table.schema))
            writer.write_table(table)
            rows += len(table)
    return rows


def _writer(path: Path, schema: pa.Schema) -> pq.ParquetWriter:
    """Compressing scores and embeddings would take longer than computing them, and save little."""
    plain = [name for name in schema.names if name != "embedding" and not name.startswith("score")]
    return pq.ParquetWriter(
        path, schema, use_dictionary=["prediction"], compression=dict.fromkeys(plain, "snappy")
    )
