"""CSV and its relatives, as columns of text. A row is read or refused, unless it is a comment or empty."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphmill.common.errors import InputError, examples
from graphmill.storage.cells import WORDS
from graphmill.storage.column_names import key_names
from graphmill.storage.csv_header import find_header
from graphmill.storage.csv_text import COMMENT, RULE, CsvText, Row, extent, is_rule
from graphmill.storage.sources import Source
from graphmill.storage.table_files import File
from graphmill.storage.table_parts import MAX_ROW_BYTES, Part

_SUMMARY = re.compile(r"((grand |sub)?totals?|sum):?|-", re.IGNORECASE)


class Csv(Part):
    separator: str

    def __init__(self, file: File, keys: Sequence[str], source: Source) -> None:
        self._text = CsvText(file, keys, source.quotes)
        self.separator = self._text.separator
        self._skip, self._names = find_header(file.name, self._text, keys, source.columns)
        self._keys = [self._names.index(name) for name in key_names(keys, self._names).values()]
        self._places: dict[str, list[int]] = {}
        for place, name in enumerate(self._names):
            self._places.setdefault(name, []).append(place)
        super().__init__(file.name, pa.schema([(name, pa.string()) for name in self._places]))
        rows = [
            cells for line, cells in self._text.head if line > self._skip and len(cells) >= len(self._names)
        ]
        ids = [cells[key] for cells in rows for key in self._keys]
        self._ids_are_floats = "." in "".join(ids) and all(re.fullmatch(r"-?\d+(\.0)?", text) for text in ids)

    def batches(self, size: int, columns: list[str]) -> Iterator[pa.RecordBatch]:
        # Arrow reads many blocks ahead, so they are small, unless a wide table's columns make each dear.
        size = min(max(size, 2**16), 2**20 + 2**12 * len(self._names), MAX_ROW_BYTES // 2)
        outer_rows = _OuterRows(self.name)
        for cells in self._cells(size):
            for key in self._keys:
                cells[key] = self._as_ids(cells[key])
            if self._keys:
                outer_rows.observe(cells[self._keys[0]])
            values = [_joined([cells[place] for place in self._places[name]]) for name in columns]
            yield pa.record_batch(values, columns)
        outer_rows.check()

    def _cells(self, size: int) -> Iterator[list[pa.Array]]:
        done = 0
        for batch in self._text.plain_batches(self._skip, len(self._names), size):
            if batch is None:
                yield from self._cells_row_by_row(done, size)
                return
            done += len(batch := self._without_filler(batch))
            yield batch.columns

    def _without_filler(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """Only the rows whose id is suspect are looked at one by one."""
        place = self._keys[0] if self._keys else 0
        ids = batch.column(place)
        if WORDS.fit(ids) and not pc.equal(ids, self._names[place]).true_count:
            return batch
        filler = rf"^({COMMENT}|{RULE}|\s*{re.escape(self._names[place])}\s*$)"
        is_data = ~np.asarray(pc.match_substring_regex(ids, filler))
        rows = ([cell.strip() for cell in row.values()] for row in batch.filter(~is_data).to_pylist())
        is_data[~is_data] = [self._is_data((0, cells)) for cells in rows]
        return batch if is_data.all() else batch.filter(is_data)

    def _cells_row_by_row(self, done: int, size: int) -> Iterator[list[pa.Array]]:
        rows, held = [], 0
        for _, cells in islice(filter(self._is_data, self._text.rows(self._skip)), done, None):
            rows.append(cells[: len(self._names)])
            if (held := held + 8 * len(cells) + sum(map(len, cells))) >= size:
                yield _transposed(rows)
                rows, held = [], 0
        if rows:
            yield _transposed(rows)

    def _is_data(self, row: Row) -> bool:
        line, cells = row
        if is_rule(cells) or cells == self._names:  # joined files repeat their header
            return False
        if extent(cells) <= len(self._names) <= len(cells):
            return not (0 in self._keys and re.match(COMMENT, cells[0]))
        if cells[0].startswith(("#", "%")):
            return False
        raise InputError(
            f"{self.name}: line {line:,} has {len(cells):,} fields, but the table has {len(self._names):,} "
            f"columns: {examples([self.separator.join(cells)])}. Mend the line, or quote a field that "
            f"holds {self.separator!r}."
        )

    def _as_ids(self, cells: pa.Array) -> pa.Array:
        if WORDS.fit(cells) and not self._ids_are_floats:
            return cells
        cells = pc.utf8_trim_whitespace(cells)
        if self._ids_are_floats:
            cells = pc.replace_substring_regex(cells, r"\.0$", "")
        return pc.if_else(pc.equal(cells, ""), None, cells)


class _OuterRows:
    """Refuses a first or last row of units or totals, which would become a node."""

    def __init__(self, name: str) -> None:
        self._name, self._rows, self._texts = name, 0, 0
        self._ids: dict[str, str] = {}

    def observe(self, ids: pa.Array) -> None:
        if len(ids):
            self._ids = {"first": self._ids.get("first", ids[0].as_py()), "last": ids[-1].as_py()}
            self._rows += len(ids)
            self._texts += pc.ascii_is_decimal(ids).false_count

    def check(self) -> None:
        for end, text in self._ids.items():
            is_lone_text = self._texts == 1 and self._rows > 3 and not re.fullmatch(r"-?\d*", text or "")
            if is_lone_text or _SUMMARY.fullmatch(text or ""):
                raise InputError(
                    f"{self._name}: the {end} row has the id {examples([text])}, so it seems to hold totals, "
                    "units or names. Remove it, or if it is data, move it between other rows."
                )


def _transposed(rows: list[list[str]]) -> list[pa.Array]:
    return [pa.array(column, pa.string()) for column in zip(*rows, strict=True)]


def _joined(columns: list[pa.Array]) -> pa.Array:
    """Spell several columns as one vector."""
    if len(columns) == 1:
        return columns[0]
    return pc.binary_join_element_wise("[", pc.binary_join_element_wise(*columns, "; "), "]", "")
