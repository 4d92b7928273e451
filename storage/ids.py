"""From users' ids to dense node numbers."""

from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphmill.common.errors import InputError
from graphmill.common.jit import inline, kernel, prefetch
from graphmill.common.keys import draw
from graphmill.common.threads import in_slices
from graphmill.storage.arrow_types import is_text

MAX_NODES = 2**31 - 1
_AHEAD = 24
_SPARSEST = 4  # values for each id, in a range that is indexed directly


class IdIndex:
    """A hash table that numbers ids in the order of their first appearance.

    Arrow's `index_in` would rebuild its table for every batch of edges. This one lasts, grows, and
    prefetches its slots. Text is known by a 64-bit hash alone: see `id_keys`.
    """

    def __init__(self, ids: pa.Array | pa.ChunkedArray) -> None:
        self.type, self.count = ids.type, len(ids)
        self._chunks: list[pa.Array] = list(filter(len, getattr(ids, "chunks", [ids])))
        self._slots = np.full((1, 2), -1, np.int64)  # key, number
        self._by_value = None if ids.null_count else self._numbers_by_value()
        if self._by_value is None:
            chunks, self._chunks, self.count = self._chunks, [], 0
            self._reserve(len(ids))
            for chunk in chunks:
                self._insert(chunk.drop_null())

    @property
    def ids(self) -> pa.ChunkedArray:
        return pa.chunked_array(self._chunks, self.type)

    def find(self, ids: pa.Array) -> np.ndarray:
        """Return each id's number, or -1. Integers and text match where they spell the same number."""
        if is_text(self.type) and not is_text(ids.type) and self._as_numbers is not None:
            return self._as_numbers.find(ids)
        ids = _convert(ids, self.type)
        numbers = np.empty(len(ids), np.int64)
        if self._by_value is None:
            in_slices(_find, len(ids), 16 * len(ids), self._slots, id_keys(ids), numbers)
        else:
            _find_by_value(self._by_value, id_keys(ids), numbers)
        if ids.null_count:
            numbers[ids.is_null().to_numpy(zero_copy_only=False)] = -1
        return numbers

    def add(self, ids: pa.Array) -> np.ndarray:
        """Like `find`, but number the new ids too. Only an id that does not fit the type gives -1."""
        numbers = self.find(ids) if self.count else np.full(len(ids), -1)
        rows = np.flatnonzero(numbers < 0)
        fresh = _convert(ids.take(rows), self.type)
        if len(rows := rows[fresh.is_valid().to_numpy(zero_copy_only=False)]):
            numbers[rows] = self._insert(fresh.drop_null())
        return numbers

    def _insert(self, ids: pa.Array) -> np.ndarray:
        self._by_value = None
        self._reserve(self.count + len(ids))
        numbers, is_first = _insert(self._slots, id_keys(ids), self.count)
        self._chunks.append(ids if is_first.all() else ids.filter(is_first))
        self.count += len(self._chunks[-1])
        if self.count > MAX_NODES:
            raise InputError(f"The graph has more than {MAX_NODES:,} nodes, which is the limit.")
        return numbers

    def _numbers_by_value(self) -> np.ndarray | None:
        """Distinct small integers index a plain array, which is a tenth of the slots' size."""
        if is_text(self.type) or not 0 < self.count <= MAX_NODES:
            return None
        keys = list(map(id_keys, self._chunks))
        least, most = min(some.min() for some in keys), max(some.max() for some in keys)
        if not 0 <= least <= most < _SPARSEST * self.count:
            return None
        numbers, first = np.full(most + 1, -1, np.int32), 0
        for some in keys:
            numbers[some] = np.arange(first, first := first + len(some), dtype=np.int32)
        return numbers if np.count_nonzero(numbers >= 0) == self.count else None

    def _reserve(self, count: int) -> None:
        if 2 * count > len(self._slots):
            self._slots = np.full((1 << (2 * count).bit_length(), 2), -1, np.int64)
            _insert(self._slots, id_keys(self.ids.combine_chunks()), 0)

    @cached_property
    def _as_numbers(self) -> "IdIndex | None":
        """These text ids as integers, if all are: another table may hold 007 as 7."""
        numbers = _convert(self.ids, pa.int64())
        index = IdIndex(numbers) if self.count and not numbers.null_count else None
        return index if index and index.count == self.count else None


def as_ids(values: pa.Array, place: str, first_row: int = 0) -> pa.Array:
    """Return the values as integers or text, or say why they cannot be ids."""
    if values.null_count:
        row = first_row + pc.index(values.is_null(), True).as_py() + 1
        raise InputError(f"{place} is empty in row {row}. Give every row an id, or remove the row.")
    if is_text(values.type) or pa.types.is_integer(values.type):
        return values
    if pa.types.is_floating(values.type):  # pandas turns integers into floats at the first gap
        numbers = values.to_numpy()
        exact = (numbers == np.rint(numbers)) & (np.abs(numbers) < 2 ** (np.finfo(numbers.dtype).nmant + 1))
        if not exact.all():
            row = int(np.argmin(exact))
            raise InputError(
                f"{place} holds {numbers[row]} in row {first_row + row + 1}, which is not an exact integer. "
                "Save ids as integers or text."
            )
    elif len(values) and not (pa.types.is_decimal(values.type) and values.type.scale == 0):
        raise InputError(f"{place} has the type {values.type}. Save ids as integers or text.")
    return values.cast(pa.int64())


def integers_if_exact(ids: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return ids from a text file as integers, if every one would be spelled the same again."""
    numbers = _convert(ids, pa.int64())
    return numbers if not numbers.null_count and numbers.cast(ids.type).equals(ids) else ids


def id_keys(ids: pa.Array) -> np.ndarray:
    """Return an int64 for each id: an integer's own bits, or a hash of the text.

    Among ten million texts, two share a hash about once in 400,000 graphs. In a node table that is
    reported as a repeated id. Splits by fraction rest on these keys, so they must never change.
    """
    if not is_text(ids.type):
        return np.asarray(ids.fill_null(0) if ids.null_count else ids, np.int64)
    ids = ids.cast(pa.large_string())
    _, offsets, text = ids.buffers()
    bounds = np.frombuffer(offsets, np.int64)[ids.offset :]
    keys = np.empty(len(ids), np.int64)
    in_slices(_hash_texts, len(ids), 16 * len(ids), bounds, np.frombuffer(text or b"", np.uint8), keys)
    return keys


def all_id_keys(ids: pa.ChunkedArray) -> np.ndarray:
    return np.concatenate([id_keys(chunk) for chunk in ids.chunks])


def _convert(ids: pa.Array, kind: pa.DataType) -> pa.Array:
    """Cast, with null for an id that the integer type cannot hold."""
    if is_text(ids.type) and not is_text(kind) and not pc.all(pc.ascii_is_decimal(ids)).as_py():
        ids = pc.struct_field(pc.extract_regex(ids, "^ *(?P<whole>-?[0-9]+)(?:[.]0*)? *$"), "whole")
    try:
        return ids.cast(kind)
    except pa.ArrowInvalid:
        limits = np.iinfo(kind.to_pandas_dtype())
        numbers = [None if value is None else int(value) for value in ids.to_pylist()]
        return pa.array(
            [n if n is not None and limits.min <= n <= limits.max else None for n in numbers], kind
        )


@kernel
def _hash_texts(start: int, stop: int, bounds: np.ndarray, text: np.ndarray, keys: np.ndarray) -> None:
    for i in range(start, stop):
        first, end = bounds[i], bounds[i + 1]
        key = draw(0, end - first + 1)
        while first + 8 <= end:  # at a fixed length, a word is read at once
            key, first = draw(key, _word(text, first, 8)), first + 8
        if first < end:
            key = draw(key, _word(text, first, end - first))
        keys[i] = key


@inline
def _word(text: np.ndarray, first: int, length: int) -> np.int64:
    word = np.int64(0)
    for position in range(length):
        word = word << 8 | np.int64(text[np.uint64(first + position)])
    return word


@inline
def _slot_of(slots: np.ndarray, keys: np.ndarray, i: int) -> int:
    """Return the slot that holds `keys[i]`, or the free one where it belongs."""
    mask = len(slots) - 1
    prefetch(slots, 2 * (np.int64(draw(0, keys[min(i + _AHEAD, len(keys) - 1)])) & mask))
    slot = np.int64(draw(0, keys[i])) & mask
    while slots[slot, 0] != keys[i] and slots[slot, 1] >= 0:
        slot = (slot + 1) & mask
    return int(slot)


@kernel
def _find(start: int, stop: int, slots: np.ndarray, keys: np.ndarray, numbers: np.ndarray) -> None:
    for i in range(start, stop):
        numbers[i] = slots[_slot_of(slots, keys, i), 1]


@kernel
def _find_by_value(by_value: np.ndarray, keys: np.ndarray, numbers: np.ndarray) -> None:
    for i, key in enumerate(keys):
        prefetch(by_value, keys[min(i + _AHEAD, len(keys) - 1)])
        numbers[i] = by_value[key] if 0 <= key < len(by_value) else -1


@kernel
def _insert(slots: np.ndarray, keys: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    numbers, is_first = np.empty(len(keys), np.int64), np.zeros(len(keys), np.bool_)
    for i in range(len(keys)):
        slot = _slot_of(slots, keys, i)
        if slots[slot, 1] < 0:
            slots[slot, 0], slots[slot, 1], is_first[i] = keys[i], count, True
            count += 1
        numbers[i] = slots[slot, 1]
    return numbers, is_first
