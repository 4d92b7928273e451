"""What the encodings of all kinds of column have in common."""

from abc import abstractmethod
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel

from graphmill.common.errors import InputError
from graphmill.storage.columns import Columns


class Entries(NamedTuple):
    """The values of a matrix that are not zero, row by row."""

    rows: np.ndarray
    columns: np.ndarray
    values: np.ndarray


class Encoding(BaseModel):
    """Maps the values of one column to `size` inputs."""

    name: str
    kind: str

    @property
    @abstractmethod
    def size(self) -> int: ...

    @property
    def row_cost(self) -> int:
        """Roughly how many values are held for each row while it is encoded."""
        return self.size

    @property
    def method(self) -> str:
        """How the column is read, in a few words that alike columns share."""
        return self.kind

    @property
    def detail(self) -> str:
        return ""

    @abstractmethod
    def accepts(self, kind: pa.DataType) -> bool: ...

    @abstractmethod
    def encode(self, values: pa.Array) -> np.ndarray | Entries: ...

    @abstractmethod
    def evidence(self, values: pa.Array) -> np.ndarray:
        """Return [rows, any width] numbers that keep what the values say, to compare with the label."""

    def check(self, table: Columns) -> None:
        kind = table.column_type(self.name)
        # A file's empty column has any type.
        if not self.accepts(kind) and table.column(self.name).null_count < table.count:
            raise InputError(
                f"The model reads {self.name!r} as {self.expected}, but in {table} it is {kind}. "
                "Import the graph with the model's feature columns."
            )

    @property
    def expected(self) -> str:
        return f"a {self.kind}"


def as_text(values: pa.Array) -> pa.Array:
    """Spell the values, so that 7 and "7" are the same code. Blanks and NaN are missing."""
    if values.null_count == len(values):
        return pa.nulls(len(values), pa.string())
    text = pc.utf8_trim_whitespace(values.cast(pa.string()))
    return pc.if_else(pc.or_(pc.equal(text, ""), values.is_null(nan_is_null=True)), None, text)


def share_matching(text: pa.Array, pattern: str) -> float:
    """Of the values that are not missing."""
    return pc.mean(pc.match_substring_regex(text, pattern)).as_py() or 0.0
