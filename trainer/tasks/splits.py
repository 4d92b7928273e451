"""Which rows train, which choose the best model, and which test it."""

from typing import Annotated, Any, NamedTuple

import numpy as np
from pydantic import BeforeValidator

from graphmill.common.errors import examples
from graphmill.common.jit import kernel
from graphmill.common.keys import draw, uniform
from graphmill.storage.collection import Graphs
from graphmill.storage.columns import Columns, Edges
from graphmill.storage.graph import Graph
from graphmill.storage.ids import all_id_keys
from graphmill.storage.split_column import split_numbers

DEFAULT_FRACTIONS = 0.8, 0.1, 0.1


def _check_split(split: Any) -> Any:
    are_fractions = (
        isinstance(split, list | tuple)
        and len(split) == 3
        and all(isinstance(part, int | float) and part >= 0 for part in split)
        and sum(split) <= 1 + 1e-9
    )
    if not (are_fractions or isinstance(split, str)):
        raise ValueError(
            f"is {examples([split])}, but must be a column, or three fractions such as [0.8, 0.1, 0.1]."
        )
    return split


Split = Annotated[str | tuple[float, float, float], BeforeValidator(_check_split)]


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
    graph: Graph, table: Columns, split: Split | None, fractions: tuple[float, ...] = DEFAULT_FRACTIONS
) -> np.ndarray:
    """Return 0, 1 or 2 for each row of the table in train, val or test, and 3 for the others.

    Fractions hash the ids, and nothing else, so that a row keeps its split as the graph grows.
    """
    if isinstance(split, str) or (split is None and "split" in table.table.columns):
        return split_numbers(table.column(split or "split"), split or "split")
    ids = graph.graphs.ids if isinstance(table, Graphs) else graph.ids
    keys, bounds = all_id_keys(ids), np.cumsum(split or fractions)
    draws = _uniform_pairs(keys, *table.ends) if isinstance(table, Edges) else _uniform(keys)
    return np.searchsorted(bounds, draws, "right").astype(np.int8)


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
