"""A user's table, in files or in memory, read as a stream of Arrow batches."""

import glob
import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from graphmill.common.errors import InputError, suggest
from graphmill.storage.sources import Source
from graphmill.storage.table_files import File, file_versions, local_files

_MAX_BATCH_ROWS = 2**20
_CSV_BATCH_ROWS = 2**16
_PANDAS_ROW_NUMBERS = "__index_level_0__"
# Booleans stay text, so that a label spelled "yes" comes back as "yes".
_CSV_TYPES = ["BIGINT", "DOUBLE", "DATE", "TIMESTAMP", "VARCHAR"]


class Table:
    """One table made of parts that share their columns.

    CSV columns in `keys` are read as text, since a guess at their type could turn the id 007 into 7.
    """

    def __init__(self, source: Source, role: str, keys: Sequence[str]) -> None:
        self.name = source.path or f"the {role} table"
        self._parts: list[_Part] = (
            [_open_file(file, keys, source.path) for file in local_files(source.path)]
            if source.path
            else [_InMemory(self.name, source.table)]
        )
        self.is_text = all(isinstance(part, _Csv) for part in self._parts)
        self.schema = self._shared_schema()

    def require(self, column: str, setting: str) -> None:
        if column not in self.schema.names:
            raise InputError(
                f"{self.name} has no column {column!r}. {suggest(column, self.schema.names)} "
                f"Name the column in {setting}."
            )

    def batches(self, size: int, columns: Sequence[str] | None = None) -> Iterator[pa.RecordBatch]:
        """Yield the rows in order, about `size` bytes at a time."""
        schema = pa.schema([self.schema.field(name) for name in columns or self.schema.names])
        for part in self._parts:
            with _reading(part.name):
                for batch in part.batches(size, [name for name in schema.names if name not in part.hive]):
                    for name, value in part.hive.items():
                        batch = batch.append_column(
                            name, pa.repeat(pa.scalar(value, pa.string()), len(batch))
                        )
                    yield batch.select(schema.names).cast(schema)

    def _shared_schema(self) -> pa.Schema:
        schemas = [_plain_schema(part) for part in self._parts]
        for part, schema in zip(self._parts, schemas, strict=True):
            if odd := set(schema.names) ^ set(schemas[0].names):
                raise InputError(
                    f"Only one of {self._parts[0].name} and {part.name} has the column {min(odd)!r}. "
                    "The files of a table must have the same columns: narrow the path with a glob."
                )
        with _reading(self.name):
            return pa.unify_schemas(schemas, promote_options="permissive")


def fingerprint(source: Source) -> str:
    """Return a digest that changes whenever the table does."""
    digest = xxhash.xxh3_128()
    if source.path:
        digest.update(ascii(file_versions(source.path)).encode())
    elif source.table is not None:
        digest.update(source.table.schema.serialize())
        for batch in source.table.to_batches(_CSV_BATCH_ROWS):
            digest.update(batch.cast(pa.schema(map(_plain_field, batch.schema))).serialize())
    return digest.hexdigest()


@contextmanager
def _reading(name: str, *faults: type[Exception]) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, *faults) as error:
        cause = " ".join(re.split("Possible|The search space", str(error))[0].split())[:400]
        raise InputError(f"{name} cannot be read: {cause}") from None


class _Part(ABC):
    def __init__(self, name: str, schema: pa.Schema) -> None:
        self.name, self.schema = name, schema
        self.hive: dict[str, str | None] = {}  # columns that folders such as split=train stand for

    @abstractmethod
    def batches(self, size: int, columns: list[str]) -> Iterator[pa.RecordBatch]: ...


def _open_file(file: File, keys: Sequence[str], location: str) -> _Part:
    with _reading(file.name):
        with file.path.open("rb") as content:
            is_parquet = content.read(4) == b"PAR1" or file.path.suffix == ".parquet"
        part = _Parquet(file) if is_parquet else _Csv(file, keys)
    for folder in Path(file.name).parent.parts:
        column, equals, value = folder.partition("=")
        if equals and folder not in Path(location).parts and column not in part.schema.names:
            part.hive[column] = None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
    return part


def _plain_schema(part: _Part) -> pa.Schema:
    fields = [_plain_field(field) for field in part.schema if field.name != _PANDAS_ROW_NUMBERS]
    if repeated := [name for name, count in Counter(part.schema.names).items() if count > 1]:
        raise InputError(f"{part.name} has two columns named {repeated[0]!r}. Rename one.")
    return pa.schema(fields + [pa.field(name, pa.string()) for name in part.hive])


def _plain_field(field: pa.Field) -> pa.Field:
    kind = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
    return pa.field(field.name, pa.string() if pa.types.is_string_view(kind) else kind)


def _rows_in(size: int, total_bytes: int, total_rows: int) -> int:
    return max(1, min(_MAX_BATCH_ROWS, size * total_rows // max(total_bytes, 1)))


class _InMemory(_Part):
    def __init__(self, name: str, table: pa.Table) -> None:
        super().__init__(name, table.schema)
        self._table = table

    def batches(self, size: int, columns: list[str]) -> Iterator[pa.RecordBatch]:
        table = self._table.select(columns)
        yield from table.to_batches(_rows_in(size, table.nbytes, len(table)))


class _Parquet(_Part):
    def __init__(self, file: File) -> None:
        super().__init__(file.name, pq.read_schema(file.path))
        self._file = file

    def batches(self, size: int, columns: list[str]) -> Iterator[pa.RecordBatch]:
        with pq.ParquetFile(self._file.path, pre_buffer=False, buffer_size=2**20) as file:
            groups = [file.metadata.row_group(i) for i in range(file.num_row_groups)]
            chunks = [group.column(i) for group in groups for i in range(group.num_columns)]
            wanted = [chunk for chunk in chunks if chunk.path_in_schema.startswith(tuple(columns))]
            decoded = sum(max(8 * chunk.num_values, chunk.total_uncompressed_size) for chunk in wanted)
            yield from file.iter_batches(_rows_in(size, decoded, file.metadata.num_rows), columns=columns)


class _Csv(_Part):
    def __init__(self, file: File, keys: Sequence[str]) -> None:
        self.name, self._file, self._types = file.name, file, {}
        with self._scan() as rows:
            names = rows.columns
        self._types = {name: "VARCHAR" for name in names if name in keys}
        # Other columns' types come from every row: the first few thousand can mislead.
        with self._scan(whole=len(self._types) < len(names)) as rows:
            self._types = dict(zip(names, map(str, rows.types), strict=True))
            super().__init__(file.name, rows.limit(0).to_arrow_table().schema)

    def batches(self, size: int, columns: list[str]) -> Iterator[pa.RecordBatch]:
        with self._scan() as rows:
            sample = rows.limit(100).to_arrow_table()
            count = min(_CSV_BATCH_ROWS, _rows_in(size, sample.nbytes, len(sample)))
            yield from rows.to_arrow_reader(count)

    @contextmanager
    def _scan(self, whole: bool = False) -> Iterator[Any]:
        import duckdb  # only CSV needs it

        config: dict[str, Any] = {"autoinstall_known_extensions": False}
        with _reading(self.name, duckdb.Error), duckdb.connect(config=config) as connection:
            yield connection.read_csv(
                glob.escape(str(self._file.path)),
                header=True,
                hive_partitioning=False,
                auto_type_candidates=_CSV_TYPES,
                sample_size=-1 if whole else 20_480,
                dtype=self._types or None,
            )
