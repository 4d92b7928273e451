"""Which rows train, which choose the best model, and which test it."""

from typing import Annotated, Any, NamedTuple

import numpy as np
import pyarrow as pa
from pydantic import BeforeValidator

from graphmill.common.errors import InputError, examples
from graphmill.common.jit import kernel
from graphmill.common.keys import draw, uniform
from graphmill.storage.graph import Graph
from graphmill.storage.ids import id_keys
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
    """Node numbers, ascending."""

    train: np.ndarray
    val: np.ndarray
    test: np.ndarray


def split_nodes(graph: Graph, split: Split | None, labelled: np.ndarray) -> Splits:
    """Divide the labelled nodes by a column, or by fractions."""
    if split is None:
        split = "split" if "split" in graph.node_type.columns else DEFAULT_FRACTIONS
    parts = split_numbers(graph.column(split), split) if isinstance(split, str) else _by_id(graph.ids, split)
    splits = Splits(*(np.flatnonzero(labelled & (parts == part)).astype(np.int32) for part in range(3)))
    if not len(splits.train):
        raise InputError(
            f"No labelled node falls in the training split {split!r}. Check task.label and task.split."
        )
    return splits


def _by_id(ids: pa.ChunkedArray, fractions: tuple[float, ...]) -> np.ndarray:
    """Hash the ids, and nothing else, so that a node keeps its split as the graph grows."""
    bounds = np.cumsum(fractions)
    return np.concatenate(
        [np.searchsorted(bounds, _uniform(id_keys(chunk)), "right") for chunk in ids.chunks]
    )


@kernel
def _uniform(keys: np.ndarray) -> np.ndarray:
    return np.array([uniform(draw(0x5B117, key)) for key in keys])
