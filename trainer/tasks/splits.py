"""Which rows train, which choose the best model, and which test it."""

from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from pydantic import BeforeValidator

from graphmill.common.errors import InputError, examples
from graphmill.common.jit import kernel
from graphmill.common.keys import draw, uniform
from graphmill.storage.arrow_types import is_text
from graphmill.storage.columns import Columns
from graphmill.storage.graph import Graph
from graphmill.storage.graph_tables import Edges, Nodes
from graphmill.storage.ids import all_id_keys
from graphmill.storage.split_column import split_numbers

DEFAULT_FRACTIONS = 0.8, 0.1, 0.1


def _check_split(split: Any) -> Any:
    parts = split["time"] if isinstance(split, dict) and split.keys() == {"time"} else split
    are_fractions = (
        isinstance(parts, list | tuple)
        and len(parts) == 3
        and all(isinstance(part, int | float) and part >= 0 for part in parts)
        and sum(parts) <= 1 + 1e-9
    )
    if not (are_fractions or isinstance(split, str)):
        raise ValueError(
            f"is {examples([split])}, but must be a column, three fractions such as [0.8, 0.1, 0.1], "
            "or {time: [0.8, 0.1, 0.1]}."
        )
    return split


Fractions = tuple[float, float, float]
Split = Annotated[str | Fractions | dict[Literal["time"], Fractions], BeforeValidator(_check_split)]


class Splits(NamedTuple):
    """Rows of a task's table, ascending."""

    train: np.ndarray
    val: np.ndarray
    test: np.ndarray

    @classmethod
    def of(cls, parts: np.ndarray, is_usable: np.ndarray) -> "Splits":
        kind = np.int32 if len(parts) < 2**31 else np.int64
        return cls(*(np.flatnonzero(is_usable & (parts == part)).astype(kind) for part in range(3)))


def parts_of(
    graph: Graph,
    table: Columns,
    split: Split | None,
    fractions: Fractions = DEFAULT_FRACTIONS,
    counted: np.ndarray | None = None,
) -> np.ndarray:
    """Return 0, 1 or 2 for each row of the table in train, val or test, and 3 for the others.

    Fractions hash the ids, and nothing else, so that a row keeps its split as the graph grows.
    """
    if isinstance(split, dict):
        return _parts_by_time(table, split["time"], counted)
    if split and (split == table.table.time or (split == "time" and not _holds_text(table, "time"))):
        return _parts_by_time(table, fractions, counted)
    if isinstance(split, str) or not is_by_hash(table, split):
        return split_numbers(table.column(name := str(split or "split")), name)
    return np.searchsorted(np.cumsum(split or fractions), _draws(graph, table), "right").astype(np.int8)


def is_by_hash(table: Columns, split: Split | None) -> bool:
    return isinstance(split, tuple) or (split is None and "split" not in table.table.columns)


def row_keys(graph: Graph, table: Columns) -> np.ndarray:
    """Return an integer for each row that lasts across versions. An edge's is of its ends and its time."""
    keys = _draws(graph, table).view(np.int64)
    return keys ^ table.times.view(np.int64) if isinstance(table, Edges) and table.times is not None else keys


def _draws(graph: Graph, table: Columns) -> np.ndarray:
    if isinstance(table, Edges):
        return _uniform_pairs(np.concatenate([nodes.keys for nodes in graph.types]), *table.ends)
    return _uniform(table.keys if isinstance(table, Nodes) else all_id_keys(graph.graphs.ids))


def _holds_text(table: Columns, name: str) -> bool:
    return name in table.table.columns and is_text(table.column_type(name))


def _parts_by_time(table: Columns, fractions: Fractions, counted: np.ndarray | None) -> np.ndarray:
    """The oldest rows train. Those of one time stay together, in the earlier part."""
    if (times := getattr(table, "times", None)) is None:
        raise InputError(
            f"A split by time needs the {table.noun}s' times. Name their column as the table's `time` in the "
            "data section, and leave task.use_time on."
        )
    in_order = np.concatenate([[-np.inf], np.sort(times if counted is None else times[counted])])
    latest = in_order[np.rint(np.cumsum(fractions) * (len(in_order) - 1)).astype(int)]
    return np.searchsorted(latest, times).astype(np.int8)


@kernel
def _uniform(keys: np.ndarray) -> np.ndarray:
    return np.array([uniform(draw(0x5B117, key)) for key in keys])


@kernel
def _uniform_pairs(keys: np.ndarray, src: np.ndarray, dst: np.ndarray) -> np.ndarray:
    """An edge's reverse and its parallel copies draw the same."""
    draws = np.empty(len(src))
    for i in range(len(src)):
        first, second = keys[src[i]], keys[dst[i]]
        draws[i] = uniform(draw(draw(0x5B117, min(first, second)), max(first, second)))
    return draws
