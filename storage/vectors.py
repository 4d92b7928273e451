"""Feature columns on their way in: vectors become float32 rows of one width, and bad values are refused."""

import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphmill.common.errors import InputError, examples
from graphmill.storage.arrow_types import check_width, is_list, is_number, is_text
from graphmill.storage.column_types import NUMBER_LIST
from graphmill.storage.pieces import read_ahead
from graphmill.storage.tables import Table

_LIKE_A_LIST = re.compile(r"\s*(\[\s*[-+.\d][^\]]*\]|[-+.\deE]+([,;\s]+[-+.\deE]+)+)\s*")
# 0,5 or 1.200,75 or 1,200 or 1 200 may be one number, so it must not pass for a vector.
_LOCAL_NUMBER = re.compile(r"\s*[-+]?(\d[\d. ]*,\d+|\d{1,3}([, ]\d{3})+([.]\d+)?)\s*")


class FeatureCheck:
    """Checks one column batch by batch. A listed feature's first value decides if it must be a vector."""

    def __init__(self, table: str, column: str, is_listed: bool) -> None:
        self._place = f"{table}: column {column!r}"
        self._rows_done = 0
        self._width: int | None = None
        self._is_vector = None if is_listed else False

    def __call__(self, values: pa.Array) -> pa.Array:
        if self._is_vector is None:
            self._is_vector = _holds_vectors(values)
        if self._is_vector and is_text(values.type):  # or else the table would have made it a list
            self._require_lists(values)
        elif self._is_vector:
            values = self._vectors(values)
        if pa.types.is_fixed_size_list(values.type) and is_number(values.type.value_type):
            self._require_finite(values)
        elif pa.types.is_floating(values.type):  # NaN and null both mean missing, which is imputed
            infinite = np.isinf(values.to_numpy(zero_copy_only=False))
            self._refuse(infinite, "is infinite", "Replace it, or leave it empty")
        self._rows_done += len(values)
        return values

    def _require_lists(self, texts: pa.Array) -> None:
        is_bad = pc.invert(pc.match_substring_regex(texts, f"^(?:{NUMBER_LIST})$")).fill_null(False)
        problem = f"must hold lists of numbers, but has {examples(texts.filter(is_bad)[:1].to_pylist())}"
        self._refuse(np.asarray(is_bad), problem, "Write a vector as [0.5, 2]")

    def _vectors(self, values: pa.Array) -> pa.FixedSizeListArray:
        self._refuse(np.asarray(values.is_null()), "has no vector", "Fill it in, with zeros if need be")
        widths = pc.list_value_length(values).to_numpy()
        width = self._width = self._width or int(widths[0])
        self._refuse(widths == 0, "has an empty vector", "Fill it in, with zeros if need be")
        self._refuse(widths != width, f"does not have the {width} values of row 1", "Pad or cut the vectors")
        return pa.FixedSizeListArray.from_arrays(values.flatten().cast(pa.float32(), safe=False), width)

    def _require_finite(self, vectors: pa.FixedSizeListArray) -> None:
        check_width(self._place, width := vectors.type.list_size)
        numbers = vectors.flatten()
        finite = np.isfinite(numbers.cast(pa.float32(), safe=False).to_numpy(zero_copy_only=False))
        if not finite.all():
            rows = np.flatnonzero(vectors.is_valid())
            is_bad = np.arange(len(vectors)) == rows[(place := int(finite.argmin())) // width]
            problem = f"holds {examples([numbers[place].as_py()])}"
            self._refuse(is_bad, problem, "Vectors must be finite float32")

    def _refuse(self, bad_rows: np.ndarray, problem: str, mend: str) -> None:
        if bad_rows.any():
            raise InputError(
                f"{self._place} {problem} in row {self._rows_done + bad_rows.argmax() + 1}. {mend}."
            )


def _holds_vectors(values: pa.Array) -> bool:
    if is_text(values.type):
        first = values.drop_null()[:1].to_pylist()
        return any(_LIKE_A_LIST.fullmatch(text) and not _LOCAL_NUMBER.fullmatch(text) for text in first)
    return is_list(values.type) and is_number(values.type.value_type)


def feature_columns(table: Table, listed: list[str] | None, setting: str, reserved: list[str]) -> list[str]:
    """Return the table's feature columns, having checked its column names."""
    if taken := set(reserved) & set(table.names):
        raise InputError(f"{table.name} has a column {min(taken)!r}, a name that graphs use. Rename it.")
    for column in listed or []:
        table.require(column, setting)
    return [name for name in table.names if name == "features"] if listed is None else listed


def checked_batches(table: Table, features: list[str], size: int) -> Iterator[pa.RecordBatch]:
    """With no `features`, any column may become one, so all are checked."""
    checks = {name: FeatureCheck(table.name, name, bool(features)) for name in features or table.names}
    for batch in filter(len, read_ahead(table.batches(size))):
        pairs = zip(table.names, batch.columns, strict=True)
        yield pa.record_batch(
            [checks[n](values) if n in checks else values for n, values in pairs], table.names
        )
