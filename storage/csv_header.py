"""Where a delimited file's rows start, and what its columns are called.

A row that is wrongly taken for a header lacks the key columns' names, so that mistake is always reported.
"""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from graphmill.common.errors import InputError
from graphmill.storage.column_names import ROW_NUMBERS, key_names, require_distinct
from graphmill.storage.column_types import MISSING
from graphmill.storage.csv_text import CsvText, extent
from graphmill.storage.table_parts import check_column_count

_SPREAD = "..."  # ends the name of a vector that takes several columns
_FEWEST_FEATURES = 8  # with no header, to be taken for one vector
_is_number = re.compile(r"[-+]?[.,]?\d[\d.,]*([eE][-+]?\d+)?").fullmatch


class Header(NamedTuple):
    skip: int  # lines before the first row
    names: list[str]  # of each field in a row: a vector's name is repeated


def find_header(name: str, text: CsvText, keys: Sequence[str], given: list[str] | None) -> Header:
    """Take the row that names the keys, else `given`, else a last comment that does, else the first row."""
    width, start = max((extent(cells) for _, cells in text.head), default=0), len(text.preamble)
    check_column_count(name, width)
    rows = [(line, cells) for line, cells in text.head if extent(cells) >= min(2, width)]
    for line, cells in rows:
        if key_names(keys, cells):
            if given:
                raise InputError(f"{name} has a header in line {line}. Leave out its `columns`.")
            return _header_in(name, line, cells)
        if extent(cells) == width:  # no title is this wide
            break
    if given:
        return Header(start, _spread(name, given, width or len(given)))
    if not rows:
        return Header(start, [])
    remark = [cell.strip() for cell in "".join(text.preamble[-1:]).lstrip("#% ").split(text.separator)]
    if len(remark) == width and key_names(keys, remark):
        return _header_in(name, start, remark)
    columns = list(zip(*([*cells, *[""] * width][:width] for _, cells in rows), strict=True))
    if not _starts_with_data(columns, len(keys)):
        return _header_in(name, *rows[0])
    if len(keys) == 1 and _are_features_and_class(columns[1:]):
        return Header(start, _spread(name, [*keys, f"features{_SPREAD}", "label"], width))
    names = [f"column{place + 1}" for place in range(width)]
    for place, key in enumerate(keys[:width]):
        names[place] = names[place] if key in names else key
    return Header(start, names)


def _header_in(name: str, line: int, cells: list[str]) -> Header:
    names = [cell or f"column{place + 1}" for place, cell in enumerate(cells[: extent(cells)])]
    require_distinct(name, names)
    return Header(line, [cells[0] or ROW_NUMBERS[0], *names[1:]])


def _spread(name: str, given: list[str], width: int) -> list[str]:
    """Return a name for each field, by repeating the one that ends in `...`."""
    require_distinct(name, given)
    spare = max(0, width - len(given))
    names = [
        column.removesuffix(_SPREAD) for column in given for _ in range(1 + spare * column.endswith(_SPREAD))
    ]
    if len(names) != width:
        raise InputError(f"{name} has {width:,} columns, but its `columns` names {len(given):,}.")
    return names


def _starts_with_data(columns: list[tuple[str, ...]], keys: int) -> bool:
    first = [column[0] for column in columns]
    if any(top not in MISSING and not _is_number(top) and _are_numbers(rest) for top, *rest in columns):
        return False
    if len(first) > 2 and (first[0] == "0" or not _is_number(first[0])) and _count_up(first[1:]):
        return False  # as in 0,1,2 from pandas, or in country,2019,2020
    ids_below = {cell for column in columns[:keys] for cell in column[1:]}
    return any(map(_is_number, first)) or ids_below.issuperset(first[:keys])


def _are_features_and_class(columns: list[tuple[str, ...]]) -> bool:
    """The layout of Cora and the other citation graphs."""
    return (
        len(columns) > _FEWEST_FEATURES
        and not _are_numbers(columns[-1])
        and all(_is_number(cell) and "," not in cell for cell in set[str]().union(*columns[:-1]))
    )


def _are_numbers(cells: Sequence[str]) -> bool:
    known = set(cells).difference(MISSING)
    return bool(known) and all(map(_is_number, known))


def _count_up(cells: list[str]) -> bool:
    return all(a.isdecimal() and len(a) < 9 and b == str(int(a) + 1) for a, b in pairwise(cells))
