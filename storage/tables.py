"""A user's table, in files or in memory, read as a stream of Arrow batches."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa
import xxhash

from graphmill.common.errors import InputError, suggest
from graphmill.common.files import Place
from graphmill.storage.arrow_types import is_list, is_text, plain_batches, plain_type
from graphmill.storage.column_names import ROW_NUMBERS, key_names, require_distinct, spellings
from graphmill.storage.column_types import ColumnType, survey
from graphmill.storage.csv_part import Csv
from graphmill.storage.ogb import Ogb, ogb_files
from graphmill.storage.pieces import on_threads, read_ahead, regroup, spill
from graphmill.storage.sources import EdgeSource, GraphSource, NodeSource, Source
from graphmill.storage.table_files import File, file_versions, local_files
from graphmill.storage.table_parts import (
    Arrow,
    InMemory,
    Json,
    Parquet,
    Part,
    in_pieces,
    reading,
    with_pandas_index,
)

_SURVEY_BYTES, _GLANCE_BYTES = 2**23, 2**16
_CELL_GROWTH = 4  # short cells take several times the room that they did in the file
_DIGEST_ROWS = 2**16
_UNREAD = {
    b"PK\x03\x04": "a spreadsheet or a zip archive. Save it as CSV, or unpack it",
    b"\xfd7zXZ": "compressed with xz. Use gzip or zstd",
    b"%%Matrix": "in Matrix Market format. Remove its first line and the line of sizes",
}


class Table:
    """One table made of parts that share their columns.

    Columns appear under the names that the job uses, and with natural types. `keys` are the id column or an
    edge's two ends. In CSV they stay text, since a guess at their type could turn the id 007 into 7.
    """

    def __init__(self, source: Source, role: str, keys: Sequence[str]) -> None:
        self.name = source.path or f"the {role} table"
        self._source, self._keys = source, keys
        ends = list(dict.fromkeys(keys))[:2]
        parts = _open_parts(source, ends) if source.path else [InMemory(self.name, source.table)]
        parts = [with_pandas_index(part, ends) for part in parts if part.schema]
        self._parts = {part: _own_names(part, ends, source) for part in parts}
        if not self._parts:
            raise InputError(f"{self.name} is empty. It needs at least the names of its columns.")
        self.is_text = all(isinstance(part, Csv) for part in self._parts)
        self._stored = self._shared_schema()
        self.names: list[str] = self._stored.names
        self._types: dict[str, ColumnType] = {}
        self._parsed: list[pa.RecordBatch] | None = None

    @cached_property
    def schema(self) -> pa.Schema:
        """This may take a pass over the rows, which `names` does not."""
        self._find_types(self.names)
        return self._typed(pa.RecordBatch.from_pylist([], self._stored)).schema

    def require(self, column: str, setting: str) -> None:
        if column in self.names:
            return
        mend = f"Name the column in {setting}."
        if self.is_text and column in self._keys:
            mend += f" If the file has no header, list its columns in {setting.rpartition('.')[0]}.columns."
        raise InputError(f"{self.name} has no column {column!r}. {suggest(column, self.names)} {mend}")

    def parse_once(self, folder: Place) -> None:
        """Set a CSV table's cells aside in a folder, for a reader that will pass over them several times."""
        if self.is_text:
            groups = regroup(self._stored_batches(_SURVEY_BYTES, self.names), _SURVEY_BYTES)
            self._parsed = spill((group.combine_chunks() for group in read_ahead(groups)), folder)

    def batches(self, size: int, columns: Sequence[str] | None = None) -> Iterator[pa.RecordBatch]:
        """Yield the rows in order, about `size` bytes at a time."""
        names = list(columns or self.names)
        self._find_types(names)
        is_dear = self.is_text and not set(names) <= set(self._keys)
        return (on_threads if is_dear else map)(self._typed, self._stored_batches(size, names))

    def _typed(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        with reading(self.name):
            columns = [
                self._types[name].read(values) if name in self._types else values
                for name, values in zip(batch.schema.names, batch.columns, strict=True)
            ]
        return pa.record_batch(columns, batch.schema.names)

    def _find_types(self, names: list[str]) -> None:
        first, features = next(iter(self._parts)), self._source.features or ["features"]
        types, done = {}, {*self._keys, *self._types}
        if isinstance(self._source, NodeSource) and not self.is_text:
            done.add(self._source.graph_id)
        for field in map(self._stored.field, names):
            is_checked_later = field.name in features and is_list(field.type)  # which saves a pass
            if not (is_checked_later or field.name in done):
                is_folder = is_text(first.constants.get(field.name, pa.NA).type)
                separator = "/" if is_folder else first.separator  # folders spell numbers too
                place = f"{self.name}: column {field.name!r}"
                stays_text = field.name in (self._source.text or [])
                types[field.name] = ColumnType(place, field.type, separator, stays_text)
        survey(types, self._surveyed_batches, self._source)
        self._types |= types

    def _surveyed_batches(self, names: list[str]) -> Iterator[pa.RecordBatch]:
        if not self.is_text:  # a glance settles most columns, and to see a value twice does no harm
            yield from islice(self._stored_batches(_GLANCE_BYTES, names), 1)
        yield from self._stored_batches(_SURVEY_BYTES, names)

    def _stored_batches(self, size: int, names: list[str]) -> Iterator[pa.RecordBatch]:
        if self._parsed is not None:
            for batch in self._parsed:
                yield from in_pieces(pa.table(batch.select(names)), _CELL_GROWTH * size)
            return
        schema = pa.schema(map(self._stored.field, names))
        for part, own_names in self._parts.items():
            own = [own_names[name] for name in names]
            in_file = [name for name in own if name not in part.constants] or part.schema.names[:1]
            with reading(part.name):
                for batch in part.batches(size, in_file):
                    columns = [
                        pa.repeat(part.constants[n], len(batch)) if n in part.constants else batch[n]
                        for n in own
                    ]
                    yield from plain_batches(pa.record_batch(columns, names), schema, size, self.name)

    def _shared_schema(self) -> pa.Schema:
        first, schemas = next(iter(self._parts)), []
        for part, own_names in self._parts.items():
            if odd := own_names.keys() ^ self._parts[first].keys():
                raise InputError(
                    f"Only one of {first.name} and {part.name} has the column {min(odd)!r}. "
                    "The files of a table must have the same columns: narrow the path with a glob."
                )
            types = {name: value.type for name, value in part.constants.items()} | {
                f.name: f.type for f in part.schema
            }
            schemas.append(pa.schema({name: plain_type(types[own]) for name, own in own_names.items()}))
        with reading(self.name):
            return pa.unify_schemas(schemas, promote_options="permissive")


def fingerprint(source: Source) -> str:
    """Return a digest that changes whenever the table does."""
    digest = xxhash.xxh3_128()
    if source.path:
        digest.update(ascii(file_versions(source.path)).encode())
    elif source.table is not None:
        digest.update(source.table.schema.serialize())
        schema = pa.schema([(field.name, plain_type(field.type)) for field in source.table.schema])
        with reading("The table in memory"):
            for batch in source.table.to_batches(_DIGEST_ROWS):
                for plain in plain_batches(batch, schema, _SURVEY_BYTES, "The table in memory"):
                    digest.update(plain.serialize())
    return digest.hexdigest()


def _own_names(part: Part, keys: list[str], source: Source) -> dict[str, str]:
    """Map the names that the table shows to the part's own."""
    own = [*part.schema.names, *part.constants]
    require_distinct(part.name, own)
    meant = spellings(source.named_columns, own) | key_names(keys, own)
    shown = {name: wanted for wanted, name in meant.items()}
    return {shown.get(name, name): name for name in own if name in shown or name not in ROW_NUMBERS}


def _open_parts(source: Source, keys: list[str]) -> list[Part]:
    assert source.path
    files = local_files(source.path)
    if ogb := ogb_files(files):
        return [Ogb(source.path, ogb, {EdgeSource: "edge", GraphSource: "graph"}.get(type(source), "node"))]
    parts = []
    for file in files:
        with reading(file.name):
            parts.append(part := _open_file(file, keys, source))
        for folder in Path(file.name).parent.parts:
            column, equals, value = folder.partition("=")
            if equals and folder not in Path(source.path).parts and column not in part.schema.names:
                is_null = value == "__HIVE_DEFAULT_PARTITION__"
                part.constants[column] = pa.scalar(None if is_null else unquote(value), pa.string())
    json_parts = [part for part in parts if isinstance(part, Json)]
    names = {name: None for part in json_parts for name in part.schema.names}
    for part in json_parts:  # writers leave out nulls, so a part may never mention a column
        part.constants |= {name: pa.scalar(None) for name in names if name not in part.schema.names}
    return parts


def _open_file(file: File, keys: list[str], source: Source) -> Part:
    with file.path.open("rb") as content:
        start = content.read(8)
    if start.startswith(b"PAR1") or file.path.suffix == ".parquet":
        return Parquet(file)
    if start.startswith((b"ARROW1", b"\xff\xff\xff\xff")):
        return Arrow(file, is_stream=not start.startswith(b"ARROW1"))
    if start and re.search(r"\.(nd)?jsonl?(\.\w+)?$", file.name, re.IGNORECASE):
        return Json(file)
    for magic, advice in _UNREAD.items():
        if start.startswith(magic):
            raise InputError(f"{file.name} is {advice}.")
    return Csv(file, keys, source)
