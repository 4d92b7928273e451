"""The parts of a table whose formats state their types: Parquet, Arrow, JSON, and tables in memory."""

import glob
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from graphmill.common.errors import InputError
from graphmill.storage.column_names import key_names
from graphmill.storage.table_files import File

MAX_COLUMNS = 20_000
MAX_ROW_BYTES = 2**24
_MAX_BATCH_ROWS = 2**20


class Part(ABC):
    separator: str | None = None  # of a format in which everything is text

    def __init__(self, name: str, schema: pa.Schema) -> None:
        self.name, self.schema = name, schema
        self.constants: dict[str, pa.Scalar] = {}  # columns that it does not store, as for split=train/
        check_column_count(name, len(schema))

    @abstractmethod
    def batches(self, size: int, columns: list[str]) -> Iterator[pa.RecordBatch]:
        """Yield at least these columns, about `size` bytes at a time."""


class InMemory(Part):
    def __init__(self, name: str, table: pa.Table) -> None:
        super().__init__(name, table.schema)
        self._table = table

    def batches(self, size: int, columns: list[str]) -> Iterator[pa.RecordBatch]:
        return in_pieces(self._table.select(columns), size)


class Parquet(Part):
    def __init__(self, file: File) -> None:
        super().__init__(file.name, pq.read_schema(file.path))
        self._path = file.path

    def batches(self, size: int, columns: list[str]) -> Iterator[pa.RecordBatch]:
        with pq.ParquetFile(self._path, pre_buffer=False, buffer_size=2**20) as file:
            groups = [file.metadata.row_group(i) for i in range(file.num_row_groups)]
            chunks = [group.column(i) for group in groups for i in range(group.num_columns)]
            tops = {name.partition(".")[0] for name in columns}
            wanted = [chunk for chunk in chunks if chunk.path_in_schema.partition(".")[0] in tops]
            decoded = sum(max(8 * chunk.num_values, chunk.total_uncompressed_size) for chunk in wanted)
            yield from file.iter_batches(_rows_in(size, decoded, file.metadata.num_rows), columns=columns)


class Arrow(Part):
    """The IPC file format, which Feather is too, or the stream format."""

    def __init__(self, file: File, is_stream: bool) -> None:
        self._path, self._open = str(file.path), pa.ipc.open_stream if is_stream else pa.ipc.open_file
        super().__init__(file.name, self._open(pa.memory_map(self._path)).schema)

    def batches(self, size: int, columns: list[str]) -> Iterator[pa.RecordBatch]:
        reader = self._open(pa.memory_map(self._path))
        if isinstance(reader, pa.RecordBatchFileReader):
            reader = map(reader.get_batch, range(reader.num_record_batches))
        for batch in reader:
            yield from in_pieces(pa.table(batch.select(columns)), size)


class Json(Part):
    """JSON Lines, or one array of objects. Types come from every row."""

    def __init__(self, file: File) -> None:
        self.name, self._path = file.name, file.path
        with self._scan(sample_size=-1, map_inference_threshold=-1, field_appearance_threshold=0.0) as rows:
            check_column_count(self.name, len(rows.columns))
            self._types = {name: _json_type(rows, place) for place, name in enumerate(rows.columns)}
        with self._scan(columns=self._types) as rows:
            self._sample = rows.limit(100).to_arrow_table()
        super().__init__(file.name, self._sample.schema)

    def batches(self, size: int, columns: list[str]) -> Iterator[pa.RecordBatch]:
        with self._scan(columns=self._types) as rows:
            yield from rows.to_arrow_reader(_rows_in(size, self._sample.nbytes, len(self._sample)))

    @contextmanager
    def _scan(self, **options: Any) -> Iterator[Any]:
        import duckdb  # only JSON needs it

        settings: dict[str, Any] = {"autoinstall_known_extensions": False}
        with reading(self.name, duckdb.Error), duckdb.connect(config=settings) as connection:
            yield connection.read_json(
                glob.escape(str(self._path)),
                hive_partitioning=False,
                maximum_object_size=MAX_ROW_BYTES,
                **options,
            )


class _Counted(Part):
    def __init__(self, part: Part, column: str, values: range) -> None:
        super().__init__(part.name, part.schema.insert(0, pa.field(column, pa.int64())))
        self._part, self._column, self._values, self.constants = part, column, values, part.constants

    def batches(self, size: int, columns: list[str]) -> Iterator[pa.RecordBatch]:
        stored, done = [name for name in columns if name != self._column], 0
        for batch in self._part.batches(size, stored or self._part.schema.names[:1]):
            rows = np.arange(done, done := done + len(batch))
            yield batch.append_column(self._column, pa.array(self._values.start + rows * self._values.step))
        if done != len(self._values):
            raise InputError(f"{self.name} has lost pandas's index {self._column!r}. Save it as a column.")


def with_pandas_index(part: Part, keys: Sequence[str]) -> Part:
    """pandas saves an index of evenly spaced ids as a note, and not as a column."""
    for index in (part.schema.pandas_metadata or {}).get("index_columns", []):
        is_range = isinstance(index, dict) and isinstance(index["name"], str)
        if is_range and key_names(keys, [index["name"]]) and not key_names(keys, part.schema.names):
            return _Counted(part, index["name"], range(index["start"], index["stop"], index["step"]))
    return part


def _json_type(rows: Any, place: int) -> str:
    """DuckDB would respell text that looks like a time or a UUID, and takes 128 bits for signed integers."""
    kind = str(rows.types[place])
    if kind == "HUGEINT" and rows.aggregate(f"max(#{place + 1})").fetchall()[0][0] >= 2**63:
        return "UBIGINT"
    return re.sub(r"^HUGEINT", "BIGINT", re.sub(r"^(JSON|UUID|DATE|TIME[\w ]*)", "VARCHAR", kind))


def check_column_count(name: str, count: int) -> None:
    if count > MAX_COLUMNS:
        raise InputError(
            f"{name} has {count:,} columns, and the limit is {MAX_COLUMNS:,}. Save numbers as one vector."
        )


def in_pieces(table: pa.Table, size: int) -> Iterator[pa.RecordBatch]:
    yield from table.to_batches(_rows_in(size, table.nbytes, len(table)))


def _rows_in(size: int, total_bytes: int, total_rows: int) -> int:
    return max(1, min(_MAX_BATCH_ROWS, size * total_rows // max(total_bytes, 1)))


@contextmanager
def reading(name: str, *faults: type[Exception]) -> Iterator[None]:
    """Blame a library's complaint on the file."""
    try:
        yield
    except UnicodeDecodeError:
        raise InputError(f"{name} is not UTF-8 text. Save it as UTF-8, or as Parquet.") from None
    except (pa.ArrowException, OSError, *faults) as error:
        cause = " ".join(re.split("Possible|Try ", str(error))[0].split())[:400]
        raise InputError(f"{name} cannot be read: {cause}") from None
