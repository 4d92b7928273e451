"""From a delimited file's bytes to its cells."""

import csv
import io
import re
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice, takewhile

import pyarrow as pa
import pyarrow.csv

from graphmill.common.errors import InputError
from graphmill.storage.table_files import File
from graphmill.storage.table_parts import MAX_COLUMNS, MAX_ROW_BYTES, check_column_count, duckdb_on

COMMENT = r"[#%]+(\s*$| )"
RULE = r"[-=_\s]*$"  # what an empty row, or a line drawn under a header, is made of
_HEAD_LINES, _HEAD_CHARACTERS = 100, 2**20
_DOUBLED, _BACKSLASH, _NO_QUOTES = ('"', None), ('"', "\\"), (None, None)  # Spark writes the second
_QUOTED = re.compile(r'(?<![^\n\t;,| ])"(?:[^"\\]|\\.?|"")*+(?:"|\Z)', re.DOTALL)
_SNIFF = """
    SELECT SkipRows, Delimiter
    FROM sniff_csv($path, {}, quote = '', comment = '', all_varchar = true,
        max_line_size = $room, buffer_size = $room)
    WHERE len(Columns) > 1
"""

Row = tuple[int, list[str]]  # the line that it ends on, and its cells


class CsvText:
    def __init__(self, file: File) -> None:
        self._name, self._path = file.name, file.path
        csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_BYTES))
        self.preamble = list(takewhile(re.compile(rf"{COMMENT}|\s*$").match, self._lines(0)))
        lines = list(_first(self._lines(len(self.preamble))))
        self.separator = _sniff(file.name, lines)
        faults = []
        for quoting in (
            [_DOUBLED, _BACKSLASH, _NO_QUOTES] if self.separator == "\t" else [_DOUBLED, _BACKSLASH]
        ):
            self._quote, self._escape = quoting
            try:
                rows = islice(self.rows(len(self.preamble)), len(lines))
                self.head = [row for row in rows if not is_rule(row[1])]
                return
            except InputError as fault:
                faults.append(fault)
        raise faults[0]

    def rows(self, skip: int) -> Iterator[Row]:
        """Read slowly and strictly: rows may differ in length, and a bad quote is refused by its line."""
        reader = csv.reader(
            self._lines(skip),
            delimiter=self.separator,
            quotechar=self._quote,
            escapechar=self._escape,
            skipinitialspace=True,
            strict=True,
        )
        line = skip
        try:
            for cells in reader:
                line = skip + reader.line_num
                if cells:
                    yield line, [cell.strip() for cell in cells]
        except csv.Error as error:
            raise InputError(
                f"{self._name}: a quote in line {line + 1:,} does not end with its field ({error}). "
                'Close it, or write "" for a quote inside a field.'
            ) from None

    def plain_batches(self, skip: int, width: int, size: int) -> Iterator[pa.RecordBatch | None]:
        """Read quickly. The last item is None if the rest of the file needs `rows`."""
        names = list(map(str, range(width)))
        with suppress(pa.ArrowInvalid):
            for batch in pa.csv.open_csv(
                pa.input_stream(self._path),
                pa.csv.ReadOptions(block_size=size, skip_rows=skip, column_names=names, use_threads=False),
                pa.csv.ParseOptions(
                    delimiter=self.separator,
                    quote_char=self._quote or False,
                    escape_char=self._escape or False,
                    newlines_in_values=True,
                ),
                pa.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
            ):
                text = b"".join(column.buffers()[2] for column in batch.columns)
                if b"\n" in text or b"\r" in text or b' "' in text:
                    break  # Arrow lets an open quote swallow rows, and misses a quote after a space
                yield batch
            else:
                return
        yield None

    def _lines(self, skip: int) -> Iterator[str]:
        with io.TextIOWrapper(pa.input_stream(self._path), "utf-8-sig", newline="") as text:
            for line in islice(iter(lambda: text.readline(MAX_ROW_BYTES + 1), ""), skip, None):
                if len(line) > MAX_ROW_BYTES:
                    raise InputError(
                        f"{self._name} has a line of over {MAX_ROW_BYTES:,} characters, which is the limit. "
                        "Save it as Parquet."
                    )
                yield line


def is_rule(cells: list[str]) -> bool:
    return bool(re.match(RULE, "".join(cells)))


def extent(cells: list[str]) -> int:
    """Count the cells up to the last one that is filled."""
    return next((place for place in range(len(cells), 0, -1) if cells[place - 1]), 0)


def _sniff(name: str, lines: list[str]) -> str:
    """Ask DuckDB about each separator in turn, since left alone it takes decimal commas for one."""
    unquoted = _QUOTED.sub("x", "".join(line.rstrip("\r\n") + "\n" for line in lines))
    lines = [line for line in unquoted.split("\n") if not re.match(f"{COMMENT}|{RULE}", line)]
    counts = {mark: max((line.count(mark) for line in lines), default=0) for mark in "\t;,|"}
    with tempfile.NamedTemporaryFile(buffering=0) as sample, duckdb_on(name) as db:
        values = {"path": sample.name, "room": sample.write("\n".join(lines).encode()) + 2**10}

        def attempt(options: str) -> list[tuple[int, str]]:
            from duckdb import InvalidInputException

            with suppress(InvalidInputException):
                return list(db.execute(_SNIFF.format(options), values).fetchall())
            return []

        marks = [mark for mark, count in counts.items() if 0 < count < MAX_COLUMNS]
        if found := [row for mark in marks for row in attempt(f"delim = '{mark}'")]:
            return min(found, key=lambda row: row[0])[1]
        check_column_count(name, 1 + max(*counts.values(), *(len(line.split()) - 1 for line in lines)))
        found = attempt("null_padding = true") or attempt("null_padding = true, delim = ' '")
    return found[0][1] if found else ","


def _first(lines: Iterable[str]) -> Iterator[str]:
    characters = 0
    for count, line in enumerate(islice(lines, _HEAD_LINES), start=1):
        yield line
        if (characters := characters + len(line)) > _HEAD_CHARACTERS and count > 2:
            return
