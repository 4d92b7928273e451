"""The spellings of a split column."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphmill.common.errors import InputError, examples

SPLITS = "train", "val", "test"
_SPELLINGS = "train training", "val valid validation dev", "test testing", "na n/a nan none null"
_NUMBERS = {word: number for number, words in enumerate(_SPELLINGS) for word in words.split()} | {"": 3}


def split_numbers(column: pa.ChunkedArray, name: str) -> np.ndarray:
    """Return each row's place in `SPLITS`, or 3 if it has none."""
    values = pc.unique(column)
    spelled = ["" if value is None else str(value).strip().lower() for value in values.to_pylist()]
    if unknown := [value for value in spelled if value not in _NUMBERS]:
        raise InputError(
            f"The split column {name!r} holds {examples(unknown)}. Use train, val, test, or nothing."
        )
    return np.array([_NUMBERS[value] for value in spelled], np.int8)[pc.index_in(column, values).to_numpy()]
