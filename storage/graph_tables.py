"""A graph's node types and relations. Their rows are numbered one table after another."""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from graphmill.common.errors import InputError, examples
from graphmill.common.files import Place
from graphmill.common.keys import derive
from graphmill.storage.columns import Columns
from graphmill.storage.ids import IdIndex, all_id_keys, as_ids
from graphmill.storage.manifest import DST, SRC, NodeType, Relation
from graphmill.storage.partitions import read_partitions
from graphmill.storage.times import ALWAYS, as_times
from graphmill.storage.working_copy import map_arrays, new_arrays

_EDGES_AT_ONCE = 2**22

_Pieces = Iterator[tuple[slice | np.ndarray, np.ndarray, np.ndarray, Any]]  # rows, their ends, and a column


class _Timed(Columns):
    @cached_property
    def times(self) -> np.ndarray | None:
        """When each row appeared."""
        return self._own_times()

    def rows_until(self, time: float) -> np.ndarray:
        return np.arange(self.count) if self.times is None else np.flatnonzero(self.times <= time)

    @cached_property
    def by_time(self) -> np.ndarray:
        """The rows, oldest first."""
        assert self.times is not None
        return np.argsort(self.times, kind="stable")

    def _own_times(self) -> np.ndarray | None:
        if not (name := self.table.time):
            return None
        times = as_times(self.column(name), f"The column {name!r}") if self.count else np.empty(0)
        return np.where(np.isnan(times), ALWAYS, times)  # of nodes that only edges named


class Nodes(_Timed):
    """The nodes of one type. Row i of the table is the graph's node `start + i`."""

    def __init__(self, path: Place, version: int, node_type: NodeType, start: int) -> None:
        super().__init__(path, version, node_type, "node")
        self.node_type, self.name, self.start = node_type, node_type.name, start

    @property
    def span(self) -> slice:
        return slice(self.start, self.start + self.count)

    @cached_property
    def ids(self) -> pa.ChunkedArray:
        """The user's id of each row."""
        return self.column(self.node_type.id)

    @property
    def keys(self) -> np.ndarray:
        """An integer for each row, from its id and its type alone, so that it lasts across versions."""
        return all_id_keys(self.ids) ^ (0 if self.name == "node" else derive(self.name))

    def find(self, ids: Any) -> np.ndarray:
        """Return the node numbers of a sequence of the user's ids."""
        ids = [ids] if np.isscalar(ids) else ids
        try:
            values = ids.combine_chunks() if isinstance(ids, pa.ChunkedArray) else pa.array(ids)
        except (pa.ArrowException, TypeError, KeyError, OverflowError):
            raise InputError(
                f"Nodes must be a list or a column of ids of one type. This {type(ids).__name__} is not."
            ) from None
        numbers = self.index.find(as_ids(values, "The list of nodes"))
        if (numbers < 0).any():
            unknown, kind = values.filter(numbers < 0), f" as {self.name} nodes" * (self.name != "node")
            raise InputError(
                f"{len(unknown):,} ids are not in {self}{kind}, such as {examples(unknown[:4].to_pylist())}."
            )
        return self.start + numbers

    def draw(self, draws: np.ndarray, times: np.ndarray | None = None) -> np.ndarray:
        """Map rows of numbers in [0, 1) evenly to these nodes, or to those that exist at each row's time."""
        if times is None or self.times is None:
            return self.start + (draws * self.count).astype(np.int64)
        rows = self.by_time
        counts = np.searchsorted(self.times, times, "right", rows).reshape(-1, *[1] * (draws.ndim - 1))
        return self.start + rows[(draws * counts).astype(np.int64)]

    def ids_of(self, nodes: np.ndarray) -> pa.Array:
        return self._flat_ids.take(nodes - self.start)

    @cached_property
    def _flat_ids(self) -> pa.Array:
        return self.ids.combine_chunks()

    @cached_property
    def index(self) -> IdIndex:
        return IdIndex(self.ids)


class Edges(_Timed):
    """The edges of one relation. Row i of the table is the graph's edge `start + i`."""

    def __init__(self, relation: Relation, start: int, src: Nodes, dst: Nodes) -> None:
        super().__init__(src.path, src.version, relation, "edge")
        self.relation, self.name, self.start, self.src, self.dst = relation, relation.name, start, src, dst

    @cached_property
    def ends(self) -> list[np.ndarray]:
        """The node numbers of each row's source, and of its destination."""

        def build(path: Path) -> None:
            with new_arrays(path, src=(np.int32, self.count), dst=(np.int32, self.count)) as (src, dst):
                for rows, sources, destinations, _ in self._as_stored(None):
                    src[rows], dst[rows] = sources, destinations

        return map_arrays(self.derive("ends", f"{self.src.start} {self.dst.start}", build))

    def oldest_first(self, column: str | None) -> _Pieces:
        """With no times, the rows come as stored."""
        if self.times is None:
            yield from self._as_stored(column)
            return
        for some in np.array_split(self.by_time, 1 + self.count // _EDGES_AT_ONCE):
            src, dst = (end[some].astype(np.int64) for end in self.ends)
            yield some, src, dst, column and self.column(column).take(some)

    def _as_stored(self, column: str | None) -> _Pieces:
        first = 0
        for table in read_partitions(self.path, self.table.partitions, [SRC, DST, *filter(None, [column])]):
            rows, first = slice(first, first + len(table)), first + len(table)
            ends = [(table[SRC].to_numpy(), self.src.start), (table[DST].to_numpy(), self.dst.start)]
            src, dst = (numbers + start if start else numbers for numbers, start in ends)  # stored by type
            yield rows, src, dst, column and table[column]

    @property
    def is_timed(self) -> bool:
        return bool(self.relation.time or self.src.node_type.time or self.dst.node_type.time)

    @cached_property
    def times(self) -> np.ndarray | None:
        """When each edge appeared, which is never before its ends did."""
        times = self._own_times()
        for end, nodes in enumerate((self.src, self.dst)):
            if nodes.times is not None:
                of_ends = nodes.times[self.ends[end] - nodes.start]
                times = of_ends if times is None else np.maximum(times, of_ends)
        return times
