"""Categories, lists of them, and text: each row is a few tokens, which set a few of many flags."""

from typing import Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphmill.storage.arrow_types import is_list, is_text
from graphmill.storage.ids import id_keys
from graphmill.trainer.features.encoding import Encoding, Entries, as_text

MAX_FLAGS = 1024  # for one column
_FEW = 64  # among more values than this, one that was seen once would only mark its row
_TEXT_LENGTH = 2000
_PUNCTUATION = "!\"#$%&'()*+,-./:;<=>?@[\\]^_`{|}~“”«»…"

Tokens = tuple[np.ndarray, pa.Array]  # each one's row, and its text


class Category(Encoding):
    """A flag for each common value of the training rows, and one for all others if there were any."""

    kind: Literal["category"] = "category"
    values: list[str]
    has_others: bool = False

    @classmethod
    def fit(cls, name: str, values: pa.Array) -> Self:
        tokens, counts = _by_frequency(cls._tokens(values)[1])
        kept = len(tokens) if len(tokens) <= _FEW else min(MAX_FLAGS - 1, int((counts > 1).sum()))
        return cls(
            name=name, values=sorted(tokens[:kept].to_pylist()), has_others=not 0 < kept == len(tokens)
        )

    @property
    def size(self) -> int:
        return len(self.values) + self.has_others

    @property
    def row_cost(self) -> int:
        return 8

    @property
    def detail(self) -> str:
        return f"{len(self.values):,} values{' and the rest' if self.has_others else ''}"

    def accepts(self, kind: pa.DataType) -> bool:
        return is_code(kind)

    def encode(self, values: pa.Array) -> Entries:
        rows, tokens = self._tokens(values)
        flags = _places(tokens, pa.array(self.values, pa.string()))
        return _flags(rows[flags < self.size], flags[flags < self.size], self.size)

    def evidence(self, values: pa.Array) -> np.ndarray:
        return as_text(values).dictionary_encode().indices.fill_null(-1).to_numpy()[:, None]

    @staticmethod
    def _tokens(values: pa.Array) -> Tokens:
        return _present(np.arange(len(values)), values)


class Tags(Category):
    kind: Literal["tags"] = "tags"  # type: ignore[assignment]

    @property
    def method(self) -> str:
        return "list of categories"

    @property
    def expected(self) -> str:
        return "a list of categories"

    @property
    def row_cost(self) -> int:
        return 64

    def accepts(self, kind: pa.DataType) -> bool:
        return is_text(kind) or (is_list(kind) and is_code(kind.value_type))

    def evidence(self, values: pa.Array) -> np.ndarray:
        return _commonest_flags(len(values), *items(values))

    @staticmethod
    def _tokens(values: pa.Array) -> Tokens:
        return items(values)


class Words(Encoding):
    """Each word sets the flag that it hashes to, and a row has a length of 1."""

    kind: Literal["text"] = "text"
    flags: int = MAX_FLAGS
    characters: int = _TEXT_LENGTH  # that are read

    @classmethod
    def fit(cls, name: str, values: pa.Array) -> Self:
        return cls(name=name)

    @property
    def size(self) -> int:
        return self.flags

    @property
    def row_cost(self) -> int:
        return 128

    @property
    def method(self) -> str:
        return "text, as hashed words"

    @property
    def expected(self) -> str:
        return "text"

    def accepts(self, kind: pa.DataType) -> bool:
        return is_code(kind)

    def encode(self, values: pa.Array) -> Entries:
        rows, tokens = words(values, self.characters)
        rows, flags, _ = _flags(rows, id_keys(tokens) % self.flags, self.flags)
        return Entries(rows, flags, np.bincount(rows)[rows] ** -0.5)

    def evidence(self, values: pa.Array) -> np.ndarray:
        return _commonest_flags(len(values), *words(values, self.characters))


def is_code(kind: pa.DataType) -> bool:
    tests = pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_temporal
    return is_text(kind) or kind in (pa.bool_(), pa.null()) or any(test(kind) for test in tests)


def items(values: pa.Array) -> Tokens:
    """The items of lists, or of text such as "['a', 'b']", "a|b" or "a; b"."""
    if is_list(values.type):
        return _present(_rows_of_items(values), values.flatten())
    text = as_text(values)
    for separator in ("|", ";", "' '"):  # NumPy prints the last
        text = pc.replace_substring(text, separator, ",")
    lists = pc.split_pattern(text, ",")
    return _present(_rows_of_items(lists), pc.utf8_trim(lists.flatten(), "[]{}'\" "))


def words(values: pa.Array, characters: int = _TEXT_LENGTH) -> Tokens:
    lists = pc.utf8_split_whitespace(pc.utf8_lower(pc.utf8_slice_codeunits(as_text(values), 0, characters)))
    return _present(_rows_of_items(lists), pc.utf8_trim(lists.flatten(), _PUNCTUATION))


def _rows_of_items(lists: pa.Array) -> np.ndarray:
    return np.arange(len(lists)).repeat(pc.list_value_length(lists).fill_null(0).to_numpy())


def _present(rows: np.ndarray, tokens: pa.Array) -> Tokens:
    text = as_text(tokens)
    return rows[np.asarray(text.is_valid())], text.drop_null()


def _by_frequency(tokens: pa.Array) -> tuple[pa.Array, np.ndarray]:
    counted = tokens.value_counts().sort("descending", by="counts")
    return counted.field("values"), counted.field("counts").to_numpy()


def _places(tokens: pa.Array, known: pa.Array) -> np.ndarray:
    """An unknown token comes after all the known ones."""
    return pc.index_in(tokens, known).fill_null(len(known)).to_numpy()


def _flags(rows: np.ndarray, flags: np.ndarray, width: int) -> Entries:
    cells = np.sort(rows * width + flags.astype(np.int64))
    cells = cells[np.diff(cells, prepend=-1) > 0]
    return Entries(cells // width, cells % width, np.ones(len(cells), np.float32))


def _commonest_flags(count: int, rows: np.ndarray, tokens: pa.Array) -> np.ndarray:
    common = _by_frequency(tokens)[0][:MAX_FLAGS]
    flags = np.zeros((count, len(common) + 1), bool)
    flags[rows, _places(tokens, common)] = True
    return flags
