"""Natural types: text that spells numbers, times or lists becomes them, and lists of one width, vectors.

A column takes the first form that all of its values have, so its type never depends on the first rows alone.
"""

import json
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from graphmill.common.errors import InputError, examples
from graphmill.storage import cells
from graphmill.storage.arrow_types import is_list, is_number, is_text
from graphmill.storage.pieces import on_threads
from graphmill.storage.sources import Source

MISSING = frozenset(
    ["", "-", "?", "\\N", "NA", "N/A", "n/a", "NaN", "nan", "NaT", "None", "null", "NULL", "#N/A", "#DIV/0!"]
)
_MISSING = pa.array(MISSING)
_SURVEY_SHARES = 8  # of the columns, for threads


@dataclass(frozen=True)
class Form:
    """One way to spell values, such as numbers with a decimal comma."""

    pattern: str
    convert: Callable[[pa.Array], pa.Array]
    proves: dict[str, Any] = field(default_factory=dict)  # settings that it settles for the other columns
    doubt: tuple[str, dict[Any, "Form"]] | None = None  # a setting, and the form that each value picks

    def read(self, texts: pa.Array) -> pa.Array | None:
        """Return None unless all have this form."""
        for sample in (texts[:1], texts):  # most forms fail on any value
            if pc.all(pc.match_substring_regex(sample, f"^(?:{self.pattern})$")).as_py() is False:
                return None
        with suppress(pa.ArrowInvalid):
            return self.convert(texts)
        return None


def _either(pattern: str, setting: str, *forms: Form) -> Form:
    """Return the form of the values that fit all of `forms`, between which `setting` decides."""
    return Form(pattern, forms[0].convert, doubt=(setting, {form.proves[setting]: form for form in forms}))


def _numbers(decimal: str, texts: pa.Array) -> pa.Array:
    signed = pc.replace_substring_regex(texts, r"^[(\x{2212}](.*)$|^(.*)-$", r"-\1\2")
    digits = pc.replace_substring_regex(signed, rf"[^-+\deE{decimal}]", "")
    return pc.replace_substring(digits, ",", ".").cast(pa.float64())


def _iso_times(zone: str | None, texts: pa.Array) -> pa.Array:
    for old, new in (("/", "-"), (r"(\.\d{6})\d+", r"\1"), (" ?UTC$", "Z")):
        texts = pc.replace_substring_regex(texts, old, new)
    return texts.cast(pa.timestamp("us", zone))


def _local_times(date: str, texts: pa.Array) -> pa.Array:
    clocks = "", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p"
    times = pc.coalesce(*(pc.strptime(texts, date + clock, "us", error_is_null=True) for clock in clocks))
    if times.null_count > texts.null_count:
        raise pa.ArrowInvalid(date)
    return times


def _number_lists(kind: pa.DataType, texts: pa.Array) -> pa.Array:
    inner = pc.utf8_trim(texts, "[](){} \t\r\n")
    is_empty = pc.equal(inner, "")
    spaced = pc.replace_substring(pc.replace_substring(inner, ",", " "), ";", " ")
    lists = pc.ascii_split_whitespace(pc.if_else(is_empty, None, spaced)).cast(pa.list_(kind))
    return pc.if_else(is_empty, pa.scalar([], lists.type), lists)


def _text_lists(texts: pa.Array) -> pa.Array:
    is_empty = pc.equal(texts, "[]")
    lists = pc.split_pattern_regex(pc.utf8_slice_codeunits(texts, 2, -2), r"""['"],?\s*['"]""")
    return pc.if_else(is_empty, pa.scalar([], lists.type), lists.cast(pa.list_(pa.string())))


def _list_of(number: str) -> str:
    """One kind of separator, so that [0,5; 1,5] is not four numbers. Two bare integers may be anything."""
    more = [rf"(?:{separator}{number})" for separator in (r"\s*,\s*", r"\s*;\s*", r"\s+")]
    bracketed = rf"[\[({{]\s*(?:{number}(?:{'*|'.join(more)}*))?\s*[\])}}]"
    return rf"{bracketed}|{number}(?:{'{2,}|'.join(more)}{{2,}})"


def _grouped(thousands: str, decimal: str) -> Form:
    whole = rf"{_WHOLE}|[1-9]\d{{0,2}}(?:[{thousands} '\xa0\x{{202f}}]\d{{3}})+"
    pattern = rf"(?:{whole})(?:[{decimal}]\d+)?{_EXPONENT}"
    # As accountants write them. Without the cents, or with a comma in brackets, they could be codes or pairs.
    cents = rf"[$£€¥]?(?:{whole})[{decimal}]\d\d"
    debts = rf"{cents}-|\({cents}\)" if decimal == "." else f"{cents}-"
    return Form(f"{_AMOUNT.format(pattern)}|{debts}", partial(_numbers, decimal), {"decimal": decimal})


# A leading zero, or more digits than a number holds, marks a code: those stay text.
_INTEGER, _WHOLE, _EXPONENT = r"-?(?:0|[1-9]\d*)", r"(?:0|[1-9]\d{0,14})", r"(?:[eE][-+]?\d+)?"
_FLOAT = rf"[-+]?(?:(?:{_WHOLE}|{_INTEGER}\.\d*|\.\d+){_EXPONENT}|(?i:inf|infinity|nan))"
_AMOUNT = r"[-+\x{{2212}}]?[$£€¥]?{}(?:[ \xa0]?€)?"
_POINTS, _COMMAS = _grouped(",", "."), _grouped(".", ",")
_ONE_POINT, _ONE_COMMA = (  # as in 1.234 and 1,234
    _either(_AMOUNT.format(rf"(?:{_WHOLE}|[1-9]\d{{0,2}}[{mark}]\d{{3}})"), "decimal", _POINTS, _COMMAS)
    for mark in ".,"
)
_NUMBERS = [
    Form(_INTEGER, lambda texts: texts.cast(pa.int64())),
    _ONE_POINT,
    _ONE_COMMA,
    Form(_FLOAT, lambda texts: texts.cast(pa.float64()), {"decimal": "."}),
    _POINTS,
    _COMMAS,
    Form("(?i:true|false)", lambda texts: texts.cast(pa.bool_())),
]
_CLOCK = r"(?: \d\d?:\d\d(?::\d\d)?(?: [AP]M)?)?"
_SLASHED = rf"\d\d?/\d\d?/\d{{4}}{_CLOCK}"
_DAYS = Form(_SLASHED, partial(_local_times, "%d/%m/%Y"), {"day_first": True})
_MONTHS = Form(_SLASHED, partial(_local_times, "%m/%d/%Y"), {"day_first": False})
_LOCAL_TIMES = [
    _either(rf"(?:(?:0?[1-9]|1[0-2])/){{2}}\d{{4}}{_CLOCK}", "day_first", _DAYS, _MONTHS),
    _DAYS,
    _MONTHS,
    Form(rf"\d\d?\.\d\d?\.\d{{4}}{_CLOCK}", partial(_local_times, "%d.%m.%Y")),
    Form(rf"\d\d? \w{{3,9}} \d{{4}}{_CLOCK}", partial(_local_times, "%d %b %Y")),
]
_QUOTED = r"""(?:'[^'"\\]*'|"[^"\\]*")"""
NUMBER_LIST = rf"{_list_of(_FLOAT)}|-?\d+\.\d+[,;\s]\s*-?\d+\.\d+"
_TIMES_AND_LISTS = [
    *(Form(r"\d{4}[-/]\d\d[-/]\d\d.*", partial(_iso_times, zone)) for zone in (None, "UTC")),
    Form(_list_of(_INTEGER), partial(_number_lists, pa.int64())),
    Form(NUMBER_LIST, partial(_number_lists, pa.float64())),
    Form(rf"\[(?:{_QUOTED}(?:,?\s*{_QUOTED})*)?\]", _text_lists),
]


class ColumnType:
    """Watches a column's values, and then reads them. A format with no `separator` states its numbers."""

    def __init__(self, place: str, stored: pa.DataType, separator: str | None, stays_text: bool) -> None:
        self._place, self._separator, self._is_text = place, separator, is_text(stored)
        forms = [*_NUMBERS, *_LOCAL_TIMES, *_TIMES_AND_LISTS] if separator else _TIMES_AND_LISTS
        self._forms = forms if self._is_text and not stays_text else []
        self._widths = {stored.list_size} if pa.types.is_fixed_size_list(stored) else set()
        self._holds_lists = is_list(stored) and is_number(stored.value_type) and not self._widths
        self._example: str | None = None
        self.must_start_again = False

    @property
    def is_open(self) -> bool:
        """Whether more values could change its type."""
        return bool(self._forms) or (self._holds_lists and len(self._widths) < 2)

    @property
    def proves(self) -> dict[str, Any]:
        return self._forms[0].proves if self._forms and self._example else {}

    def observe(self, values: pa.Array) -> None:
        if self._is_text:
            if not len(texts := _stated(values).drop_null()):
                return
            while self._forms and (values := self._forms[0].read(texts)) is None:
                self._forms = self._forms[1:]
                self.must_start_again |= self._example is not None
            if self._separator and not self._forms:
                self._refuse_stray_text(texts)
            self._example = texts[int(pc.binary_length(texts).to_numpy().argmax())].as_py()
        if values is not None and is_list(values.type):
            self._widths.update(pc.unique(pc.list_value_length(values)).drop_null().to_pylist())

    def _refuse_stray_text(self, texts: pa.Array) -> None:
        """A slip of the hand must not turn a column of amounts into one of words."""
        strays = texts.filter(pc.invert(pc.match_substring_regex(texts, rf"^(?:{_FLOAT}|[-+]?[\d.,]+)$")))
        if len(texts) > 4 and 0 < len(strays) <= max(1, len(texts) // 100):
            raise InputError(
                f"{self._place} holds numbers, but also {examples(strays[:4].to_pylist())}. Mend or empty "
                "such cells, or list the column in the table's `text`."
            )

    def settle(self, source: Source, proven: set[tuple[str, Any]]) -> None:
        """Choose between two forms that all the values have: by a setting, or else by the other columns."""
        if self._example is None:
            self._forms = []
        if not (self._forms and self._forms[0].doubt):
            return
        setting, forms = self._forms[0].doubt
        choices = {getattr(source, setting)} - {None} or {value for key, value in proven if key == setting}
        if not choices and self._forms[0] is _ONE_POINT and self._separator != ";":
            choices = {"."}
        if len(choices) != 1:
            raise InputError(
                f"{self._place} holds {examples([self._example])}, which can be read in two ways. "
                f"Set the table's `{setting}` to {' or '.join(map(json.dumps, forms))}."
            )
        self._forms = [forms[choices.pop()]]

    def read(self, values: pa.Array) -> pa.Array:
        if self._is_text:
            if not self._forms:
                return _tidied(pc.utf8_trim_whitespace(values))
            values = self._forms[0].convert(_stated(values))
        if is_list(values.type) and is_number(kind := values.type.value_type) and len(self._widths) == 1:
            (width,) = self._widths
            is_whole = pa.types.is_integer(kind) or pa.types.is_boolean(kind)  # perhaps a label's classes
            if width > is_whole:
                return values.cast(pa.list_(kind if is_whole else pa.float32(), width), safe=False)
        return values


def survey(
    types: Mapping[str, ColumnType], batches: Callable[[list[str]], Iterable[pa.RecordBatch]], source: Source
) -> None:
    """Show the columns all their values, and again to those whose form changed on the way."""
    names = list(types)
    while names := [name for name in names if types[name].is_open]:
        for name in names:
            types[name].must_start_again = False
        watching = names
        for batch in batches(names):
            columns = [(types[name], batch[name]) for name in watching]
            step = 1 + len(columns) // _SURVEY_SHARES
            list(on_threads(_observe, (columns[i : i + step] for i in range(0, len(columns), step))))
            if not (watching := [name for name in watching if types[name].is_open]):
                break
        names = [name for name in names if types[name].must_start_again]
    proven = {claim for kind in types.values() for claim in kind.proves.items()}
    for kind in types.values():
        kind.settle(source, proven)


def _observe(columns: list[tuple[ColumnType, pa.Array]]) -> None:
    for kind, values in columns:
        kind.observe(values)


def _stated(texts: pa.Array) -> pa.Array:
    """Trim the cells, and empty those that say that their value is missing."""
    if cells.NUMBERS.fit(texts):
        return texts
    texts = pc.utf8_trim_whitespace(texts)
    return pc.if_else(pc.is_in(texts, _MISSING), None, texts)


def _tidied(texts: pa.Array) -> pa.Array:
    """Text that looks the same should be the same."""
    if not pc.all(pc.string_is_ascii(texts)).as_py():
        texts = pc.replace_substring(pc.utf8_normalize(texts, "NFC"), "\xa0", " ")
    return pc.if_else(pc.equal(texts, ""), None, texts)
