"""From a delimited file's bytes to its cells."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from itertools import groupby, islice, takewhile

import pyarrow as pa
import pyarrow.csv

from graphmill.common.errors import InputError
from graphmill.storage.column_names import key_names
from graphmill.storage.table_files import File
from graphmill.storage.table_parts import MAX_ROW_BYTES

COMMENT = r"[#%]+(\s*$| )"
RULE = r"[-=_\s]*$"  # what an empty row, or a line drawn under a header, is made of
_HEAD_LINES, _HEAD_CHARACTERS = 100, 2**20
_SEPARATORS = "\t;,|"
_QUOTE_AND_ESCAPE = {"doubled": ('"', None), "backslash": ('"', "\\"), "none": (None, None)}
_QUOTED = re.compile(r'(?<![^\n\t;,| ])"(?:[^"\\]|\\.?|"")*+(?:"|\Z)', re.DOTALL)

Row = tuple[int, list[str]]  # the line that it ends on, and its cells


class CsvText:
    """`preamble` has the comments and empty lines at the top, and `head` the first rows after them."""

    def __init__(self, file: File, keys: Sequence[str], quotes: str) -> None:
        self._name, self._path = file.name, file.path
        self._quote, self._escape = _QUOTE_AND_ESCAPE[quotes]
        csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_BYTES))
        self.preamble = list(takewhile(re.compile(rf"{COMMENT}|\s*$").match, self._lines(0)))
        lines = list(_first(self._lines(len(self.preamble))))
        is_id_list = key_names(keys, lines[:1]) and set(_SEPARATORS).isdisjoint(lines[0])
        self.separator = "," if is_id_list else _separator(lines)
        rows = islice(self.rows(len(self.preamble)), len(lines))
        self.head = [row for row in rows if not is_rule(row[1])]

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
                'Close it, or write "" for a quote inside a field. If the file has \\" for that, or quotes '
                "no fields, set the table's `quotes` to backslash or none."
            ) from None

    def plain_batches(self, skip: int, width: int, size: int) -> Iterator[pa.RecordBatch | None]:
        """Read quickly. The last item is None if the rest of the file needs `rows`."""
        names = list(map(str, range(width)))
        with suppress(pa.ArrowInvalid):
            for batch in pa.csv.open_csv(
                pa.input_stream(self._path),
                pa.csv.ReadOptions(block_size=size, skip_rows=skip, column_names=names, use_threads=False),
                _parse_options(self.separator, self._quote, self._escape),
                pa.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
            ):
                text = b"".join(column.buffers()[2] for column in batch.columns)
                if b"\n" in text or b"\r" in text or (b'"' in text and b' "' in text):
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


def _separator(lines: list[str]) -> str:
    """Return the mark that splits the longest run of lines, and of two such, the one that does so evenly.

    The sniffers of DuckDB and of Python take decimal commas, or those in a vector, for separators.
    """
    unquoted = _QUOTED.sub("x", "\n".join(line.rstrip("\r\n") for line in lines))
    lines = [line for line in unquoted.split("\n") if not re.match(f"{COMMENT}|{RULE}", line)]
    likeliest_first = ["\t", ";", *sorted(",|", key="".join(lines).find)]  # whichever ends the first id
    counts = {mark: [line.count(mark) for line in lines] for mark in likeliest_first}
    counts[" "] = [len(line.split()) - 1 if set(_SEPARATORS).isdisjoint(line) else 0 for line in lines]
    runs = [(mark, list(run)) for mark in counts for splits, run in groupby(counts[mark], bool) if splits]
    return max(runs, key=lambda run: (len(run[1]), -len(set(run[1]))))[0] if runs else ","


@cache
def _parse_options(separator: str, quote: str | None, escape: str | None) -> pa.csv.ParseOptions:
    """Kept for good: an Arrow thread that frees the handler while Python exits aborts the process."""
    return pa.csv.ParseOptions(
        delimiter=separator,
        quote_char=quote or False,
        escape_char=escape or False,
        newlines_in_values=True,
        invalid_row_handler=_skip_if_filler,
    )


def _skip_if_filler(row: pa.csv.InvalidRow) -> str:
    is_short = row.actual_columns < row.expected_columns
    return "skip" if is_short and re.fullmatch(r"[#%][^\r\n]*|\s*", row.text) else "error"


def _first(lines: Iterable[str]) -> Iterator[str]:
    characters = 0
    for count, line in enumerate(islice(lines, _HEAD_LINES), start=1):
        yield line
        if (characters := characters + len(line)) > _HEAD_CHARACTERS and count > 2:
            return
