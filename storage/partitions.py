"""Writing and reading the Parquet files of a graph, each under its checksum."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from graphmill.common.errors import InputError, out_of_sight
from graphmill.common.files import Place, atomic
from graphmill.common.s3 import S3Path
from graphmill.common.threads import map_ahead
from graphmill.storage.arrow_types import is_text
from graphmill.storage.cache import cached
from graphmill.storage.manifest import DST, NODE, SRC, Partition
from graphmill.storage.pieces import on_threads, pieces_in_flight
from graphmill.storage.remote_columns import footer_of, open_remote

_NUMBERS = (NODE, SRC, DST)
_DOWNLOADS = 8  # partitions at once: they wait for the network, and not for a core

Mapper = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]  # like `map`, on threads or machines
Reader = Callable[[list[str]], pa.Table]  # of some columns of one partition


class EditedPartition(Partition):
    """A stored partition, and what later appends did to it. This is never in a stored manifest."""

    stored: Partition
    apply: Callable[[Reader, list[str]], pa.Table]  # reads some columns, through a reader of `stored`


class PartitionWriter:
    """Writes tables as the numbered files of one folder under the graph's root."""

    def __init__(self, root: Place, folder: Place, mapper: Mapper = on_threads) -> None:
        self.root, self.folder, self._mapper = root, folder, mapper
        self.partitions: list[Partition] = []

    def write(self, tables: Iterable[pa.Table]) -> None:
        numbered = enumerate(tables, start=len(self.partitions))
        self.partitions.extend(self._mapper(partial(_write_one, self.root, self.folder), numbered))


def _write_one(root: Place, folder: Place, numbered: tuple[int, pa.Table]) -> Partition:
    number, table = numbered
    if isinstance(folder, Path) and not folder.parent.exists():  # the importer made it, on its own machine
        raise out_of_sight(root)
    path = folder / f"part-{number:05}.parquet"
    with atomic(path) as draft:
        _encode(table, draft)
        content = _mapped(draft)
    return Partition(
        path=str(path).removeprefix(f"{root}/"),
        rows=len(table),
        bytes=content.size,
        checksum=xxhash.xxh3_128_hexdigest(content),
        footer_bytes=footer_of(content).size,
        footer_checksum=xxhash.xxh3_128_hexdigest(footer_of(content)),
    )


def _encode(table: pa.Table, path: Path) -> None:
    """Dictionaries and statistics take time, so only the columns that gain from them have them."""
    integers = [field.name for field in table.schema if pa.types.is_integer(field.type)]
    pq.write_table(
        table,
        path,
        compression="zstd",
        compression_level=-1,  # as quick as snappy to write, and smaller and quicker to read
        use_dictionary=[field.name for field in table.schema if is_text(field.type)],
        column_encoding=dict.fromkeys(integers, "DELTA_BINARY_PACKED"),
        write_statistics=[NODE, DST],  # the rows are in their order
        write_batch_size=2**16,
        write_page_checksum=True,
    )


def read_partitions(root: Place, partitions: Sequence[Partition], columns: list[str]) -> Iterator[pa.Table]:
    """Yield some columns of each partition in turn, verified, and decoded ahead of the caller.

    From S3, edges are fetched whole and cached, as CSC takes two passes. Other columns are fetched alone.
    """

    def read(partition: Partition, columns: list[str] = columns) -> pa.Table:
        if isinstance(partition, EditedPartition):
            return partition.apply(partial(read, partition.stored), columns)
        with opened(root, partition, whole=SRC in columns) as file:
            return file.read(columns, use_threads=False)

    return map_ahead(read, partitions, pieces_in_flight() if isinstance(root, Path) else _DOWNLOADS)


@contextmanager
def opened(root: Place, partition: Partition, *, whole: bool = False) -> Iterator[pq.ParquetFile]:
    partition = partition.stored if isinstance(partition, EditedPartition) else partition
    path = root / partition.path
    if isinstance(path, S3Path) and not whole:
        with _blaming(path, OSError, pa.ArrowInvalid):
            yield open_remote(path, partition)
    else:
        yield pq.ParquetFile(pa.BufferReader(verified(root, partition)))


def verified(root: Place, partition: Partition, *, afresh: bool = False) -> pa.Buffer:
    """Map a partition's bytes, or say that it is damaged. From S3 they are cached, unless `afresh`."""
    path = root / partition.path

    def checked(content: pa.Buffer) -> pa.Buffer:
        if xxhash.xxh3_128_hexdigest(content) != partition.checksum:
            raise _Mismatch
        return content

    with _blaming(path, _Mismatch):
        if isinstance(path, Path):
            return checked(_mapped(path))
        if afresh:
            return checked(pa.py_buffer(path.read_bytes()))

        def fetch(draft: Path) -> None:
            path.download(draft)
            checked(_mapped(draft))

        return cached("partition", [partition.checksum], fetch, ".parquet").content


class _Mismatch(Exception):
    pass


@contextmanager
def _blaming(path: Place, *damage: type[Exception]) -> Iterator[None]:
    mend = "Restore it from a copy, or import the tables again."
    try:
        yield
    except FileNotFoundError:
        raise InputError(f"The partition {path} is missing. {mend}") from None
    except damage:
        raise InputError(f"The partition {path} is damaged: it does not match its checksum. {mend}") from None


def _mapped(path: Path) -> pa.Buffer:
    with pa.memory_map(str(path)) as file:
        return file.read_buffer()


def describe_columns(schema: pa.Schema) -> dict[str, str]:
    return {field.name: str(field.type) for field in schema if field.name not in _NUMBERS}
