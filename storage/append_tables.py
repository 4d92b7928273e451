"""An append's tables: read whole, held to the columns that the graph has, and written as its files."""

from typing import NamedTuple

import pyarrow as pa

from graphmill.common.errors import InputError, examples, suggest
from graphmill.common.files import Place
from graphmill.storage.arrow_types import is_text
from graphmill.storage.columns import Columns
from graphmill.storage.ids import as_ids
from graphmill.storage.manifest import Partition
from graphmill.storage.partitions import PartitionWriter
from graphmill.storage.pieces import regroup
from graphmill.storage.sources import Source
from graphmill.storage.table_parts import in_pieces
from graphmill.storage.tables import Table
from graphmill.storage.times import require_times
from graphmill.storage.vectors import checked_batches

_PIECE_BYTES = 2**25


class Files(NamedTuple):
    """Where the changes to one table go."""

    root: Place
    folder: Place
    name: str

    def write(self, table: pa.Table, prefix: str = "") -> list[Partition]:
        writer = PartitionWriter(self.root, self.folder / f"{prefix}{self.name}")
        writer.write(regroup(filter(len, in_pieces(table, _PIECE_BYTES)), _PIECE_BYTES))
        return writer.partitions


def read_keys(source: Source, stored: Columns, keys: list[str]) -> pa.Table:
    """Return only the ids, or the two ends."""
    table = _open(source, stored, keys)
    batches = list(table.batches(_PIECE_BYTES, keys))
    return pa.table({key: _ids(table, key, batches) for key in keys})


def read_rows(source: Source, stored: Columns, keys: list[str]) -> pa.Table:
    """Return the keys as ids, and each other column in the type that the graph has for it."""
    text = [name for name in stored.table.columns if is_text(stored.column_type(name))]
    table = _open(source.model_copy(update={"text": text}), stored, keys)  # or the code 1.50 would be 1.5
    features = [name for name in stored.table.features if name in table.names]
    batches = list(checked_batches(table, features, _PIECE_BYTES))
    columns = {key: _ids(table, key, batches) for key in keys}
    for name in [name for name in table.names if name not in keys]:
        kind, chunks = stored.column_type(name), [batch[name] for batch in batches]
        try:
            columns[name] = pa.chunked_array([chunk.cast(kind) for chunk in chunks], kind)
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError):
            raise InputError(
                f"The appended column {name!r} holds {chunks[0].type} values, such as "
                f"{examples(chunks[0].drop_null()[:2].to_pylist())}, but the graph's are {kind}."
            ) from None
    if (time := stored.table.time) in columns:
        require_times(columns[time], f"{table.name}: column {time!r}", 0)
    return pa.table(columns)


def require_features(new_rows: pa.Table, stored: Columns) -> None:
    """New rows need every feature, and their time."""
    for role, names in (("time", filter(None, [stored.table.time])), ("feature", stored.table.features)):
        if len(new_rows) and (absent := [name for name in names if name not in new_rows.column_names]):
            raise InputError(
                f"New {stored.noun}s need the {role} column {absent[0]!r}. Add it to the appended table."
            )


def _open(source: Source, stored: Columns, keys: list[str]) -> Table:
    table = Table(source, stored.noun, keys)
    if absent := [key for key in keys if key not in table.names]:
        raise InputError(
            f"{table.name} has no column {absent[0]!r}, as the graph's {stored.noun} table had. "
            f"{suggest(absent[0], table.names)}"
        )
    return table


def _ids(table: Table, key: str, batches: list[pa.RecordBatch]) -> pa.Array:
    values = pa.concat_arrays([batch[key] for batch in batches] or [pa.array([], pa.int64())])
    return as_ids(values, f"{table.name}: column {key!r}")
