"""Writing and reading the Parquet files of a graph, each under its checksum."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from graphmill.common.errors import InputError
from graphmill.common.files import atomic
from graphmill.common.threads import map_ahead, thread_count
from graphmill.storage.manifest import DST, NODE, SRC, Partition

_NUMBERS = (NODE, SRC, DST)


def partitions_in_flight() -> int:
    """Return how many partitions to work on at once. The cap bounds memory on large machines."""
    return min(thread_count(), 4)


class PartitionWriter:
    """Writes tables as the numbered files of one folder under the graph's root."""

    def __init__(self, root: Path, folder: Path) -> None:
        self.root, self.folder = root, folder
        self.partitions: list[Partition] = []

    def write(self, tables: Iterable[pa.Table]) -> None:
        numbered = enumerate(tables, start=len(self.partitions))
        self.partitions.extend(
            map_ahead(lambda item: self._write_one(*item), numbered, partitions_in_flight())
        )

    def _write_one(self, number: int, table: pa.Table) -> Partition:
        plain = [field.name for field in table.schema if not pa.types.is_nested(field.type)]
        path = self.folder / f"part-{number:05}.parquet"
        with atomic(path) as draft:
            pq.write_table(
                table,
                draft,
                use_dictionary=[name for name in plain if name not in _NUMBERS],
                column_encoding={name: "DELTA_BINARY_PACKED" for name in plain if name in _NUMBERS},
                write_statistics=plain,
                write_batch_size=2**16,
            )
        with pa.memory_map(str(path)) as file:
            checksum = xxhash.xxh3_128_hexdigest(file.read_buffer())
        relative = path.relative_to(self.root).as_posix()
        return Partition(path=relative, rows=len(table), bytes=path.stat().st_size, checksum=checksum)


def read_partitions(root: Path, partitions: Sequence[Partition], columns: list[str]) -> Iterator[pa.Table]:
    """Yield some columns of each partition in turn, verified, and decoded ahead of the caller."""

    def read(partition: Partition) -> pa.Table:
        return pq.ParquetFile(pa.BufferReader(verified(root, partition))).read(columns, use_threads=False)

    return map_ahead(read, partitions, partitions_in_flight())


def verified(root: Path, partition: Partition) -> pa.Buffer:
    """Map a partition's bytes, or say that it is damaged."""
    path = root / partition.path
    mend = "Restore it from a copy, or import the tables again."
    if not path.is_file():
        raise InputError(f"The partition {path} is missing. {mend}")
    with pa.memory_map(str(path)) as file:
        content = file.read_buffer()
    if xxhash.xxh3_128_hexdigest(content) != partition.checksum:
        raise InputError(f"The partition {path} is damaged: its checksum is not the manifest's. {mend}")
    return content


def regroup(batches: Iterable[pa.RecordBatch], size: int) -> Iterator[pa.Table]:
    """Join small batches into tables of about `size` bytes."""
    group: list[pa.RecordBatch] = []
    held = 0
    for batch in batches:
        group.append(batch)
        held += batch.nbytes
        if held >= size:
            yield pa.Table.from_batches(group)
            group, held = [], 0
    if group:
        yield pa.Table.from_batches(group)


def describe_columns(schema: pa.Schema) -> dict[str, str]:
    return {field.name: str(field.type) for field in schema if field.name not in _NUMBERS}
