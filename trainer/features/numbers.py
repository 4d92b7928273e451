"""Numbers, booleans, timestamps and vectors."""

from typing import Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from graphmill.common.errors import InputError
from graphmill.storage.arrow_types import is_list, is_number, is_text
from graphmill.trainer.features.encoding import Encoding, as_text

NUMBER = r"^[-+]?[$€£¥]?((\d{1,3}(,\d{3})+|\d+)(\.\d*)?|\.\d+)([eE][-+]?\d+)?%?$"
DATE = r"^\d{4}-\d\d-\d\d($|[T ]\d\d:)"
TRUE, FALSE = ["true", "t", "yes", "y"], ["false", "f", "no", "n"]

_FARTHEST = 10.0  # standard deviations
_LARGEST = 1e150  # squares of larger values overflow, and they only ever stand for "unknown"
_HEAVY_KURTOSIS = 9.0  # that of the exponential distribution
_KNOT_QUANTILES = np.r_[0, torch.special.ndtr(torch.linspace(-3, 3, 25)).numpy(), 1]
_DAY = 86_400.0
_CYCLES = _DAY, 7 * _DAY, 365.2425 * _DAY
_TICKS = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}  # in a second
_USABLE_SCALE = 0.01, 30.0  # of a vector's strongest dimension, as a root mean square


class _Scalar(Encoding):
    """A rising map through some knots, flat beyond them, and a flag if training rows lacked values."""

    knots: tuple[float, ...] = (0.0, 1.0)
    scores: tuple[float, ...] = (0.0, 1.0)
    is_tamed: bool = False
    imputed: float = 0.0
    missing: float = 0.0  # the share of training rows

    @classmethod
    def fit(cls, name: str, values: pa.Array) -> Self:
        fitted = cls(name=name)  # type: ignore[call-arg]
        numbers = fitted._read(values)
        known = numbers[~np.isnan(numbers)]
        fitted.missing = 1 - len(known) / len(numbers)
        if len(known):
            fitted._fit(known)
            fitted.imputed = float(np.interp(known, fitted.knots, fitted.scores).mean())
        return fitted

    @property
    def size(self) -> int:
        return 1 + bool(self.missing)

    @property
    def detail(self) -> str:
        return f"{100 * self.missing:.3g}% imputed and flagged" if self.missing else ""

    def encode(self, values: pa.Array) -> np.ndarray:
        return self._encode(self._read(values))

    def evidence(self, values: pa.Array) -> np.ndarray:
        return self._read(values)[:, None]

    def _encode(self, numbers: np.ndarray) -> np.ndarray:
        is_missing = np.isnan(numbers)
        scores = np.where(is_missing, self.imputed, np.interp(numbers, self.knots, self.scores))
        return np.column_stack([scores, is_missing]) if self.missing else scores[:, None]

    def _fit(self, known: np.ndarray) -> None:
        mean, deviation = known.mean(), (np.ptp(known) and known.std()) or 1.0
        self.is_tamed = bool(np.square(np.square((known - mean) / deviation)).mean() > _HEAVY_KURTOSIS)
        if not self.is_tamed:
            self.scores = -_FARTHEST, _FARTHEST
            self.knots = tuple(float(mean + score * deviation) for score in self.scores)
            return
        # A heavy tail: values map to the normal scores of their ranks.
        known = np.sort(known)
        knots = np.unique(known[(_KNOT_QUANTILES * (len(known) - 1)).astype(np.int64)])
        ranks = (np.searchsorted(known, knots) + np.searchsorted(known, knots, "right")) / (2 * len(known))
        scores = torch.special.ndtri(torch.from_numpy(ranks)).numpy()
        scores -= np.interp(np.median(known), knots, scores)  # a column of mostly zeros stays so
        self.knots, self.scores = tuple(knots.tolist()), tuple(scores.tolist())

    def _read(self, values: pa.Array) -> np.ndarray:
        """Return float64, with NaN for what is missing."""
        if values.null_count == len(values):
            return np.full(len(values), np.nan)
        if is_text(values.type):
            values = self._parse(as_text(values))
        if pa.types.is_temporal(values.type):
            return _seconds(values)
        numbers = values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        return np.where(np.abs(numbers) < _LARGEST, numbers, np.nan)

    def _parse(self, text: pa.Array) -> pa.Array:
        numbers = pc.if_else(pc.match_substring_regex(text, NUMBER), text, None)
        return pc.replace_substring_regex(numbers, "[$€£¥,%]", "")


class Number(_Scalar):
    kind: Literal["number"] = "number"
    from_text: bool = False

    @classmethod
    def fit(cls, name: str, values: pa.Array) -> Self:
        return super().fit(name, values).model_copy(update={"from_text": is_text(values.type)})

    @property
    def method(self) -> str:
        return "number, heavy tail tamed" if self.is_tamed else "number, standardised"

    def accepts(self, kind: pa.DataType) -> bool:
        return is_quantity(kind) or (self.from_text and is_text(kind))


class Boolean(_Scalar):
    """It stays 0 or 1: standardised, a rare flag would drown the other columns."""

    kind: Literal["boolean"] = "boolean"

    def accepts(self, kind: pa.DataType) -> bool:
        return is_number(kind) or is_text(kind)

    def _fit(self, known: np.ndarray) -> None:
        pass

    def _parse(self, text: pa.Array) -> pa.Array:
        places = pc.index_in(pc.utf8_lower(text), pa.array([*TRUE, "1", *FALSE, "0"]))
        return pc.less_equal(places, len(TRUE))


class Timestamp(_Scalar):
    """How late it is, and where in the day, week and year, by UTC."""

    kind: Literal["timestamp"] = "timestamp"
    cycles: tuple[float, ...] = ()  # in seconds

    @property
    def size(self) -> int:
        return super().size + 2 * len(self.cycles)

    def accepts(self, kind: pa.DataType) -> bool:
        return is_moment(kind) or is_text(kind)

    def _encode(self, numbers: np.ndarray) -> np.ndarray:
        angles = (numbers[:, None] % self.cycles * (2 * np.pi) / self.cycles).astype(np.float32)
        return np.hstack([super()._encode(numbers), *np.nan_to_num([np.sin(angles), np.cos(angles)])])

    def _fit(self, known: np.ndarray) -> None:
        super()._fit(known)
        self.cycles = tuple(cycle for cycle in _CYCLES if np.ptp(known) >= cycle and np.ptp(known % cycle))

    def _parse(self, text: pa.Array) -> pa.Array:
        text = pc.replace_substring(text, "T", " ")
        forms = {19: "%Y-%m-%d %H:%M:%S", 16: "%Y-%m-%d %H:%M", 10: "%Y-%m-%d"}
        return pc.coalesce(
            *(
                pc.strptime(pc.utf8_slice_codeunits(text, 0, length), form, "s", error_is_null=True)
                for length, form in forms.items()
            )
        )


class Vector(Encoding):
    """Used as it is, unless its scale would stall training. What is missing becomes zero."""

    kind: Literal["vector"] = "vector"
    width: int
    mean: list[float] | None = None
    scale: list[float] | None = None

    @classmethod
    def fit(cls, name: str, values: pa.Array) -> Self:
        fitted = cls(name=name, width=pc.max(pc.list_value_length(values)).as_py())
        rows = fitted.encode(values)
        strongest = np.sqrt(np.einsum("ij,ij->j", rows, rows, dtype=np.float64).max() / len(rows))
        if strongest and not _USABLE_SCALE[0] <= strongest <= _USABLE_SCALE[1]:
            known = np.ma.masked_invalid(fitted._read(values).astype(np.float64))
            fitted.mean = known.mean(axis=0).filled(0).tolist()
            fitted.scale = np.where(known.ptp(axis=0).filled(0), known.std(axis=0).filled(1), 1).tolist()
        return fitted

    @property
    def size(self) -> int:
        return self.width

    @property
    def method(self) -> str:
        return "vector" if self.mean is None else "vector, standardised"

    @property
    def detail(self) -> str:
        return f"{self.width:,} values"

    @property
    def expected(self) -> str:
        return f"a vector of {self.width} values"

    def accepts(self, kind: pa.DataType) -> bool:
        fits = getattr(kind, "list_size", self.width) == self.width
        return is_list(kind) and is_number(kind.value_type) and fits

    def encode(self, values: pa.Array) -> np.ndarray:
        rows = self._read(values) if self.mean is None else (self._read(values) - self.mean) / self.scale
        return rows if (is_known := np.isfinite(rows)).all() else np.where(is_known, rows, 0)

    def evidence(self, values: pa.Array) -> np.ndarray:
        return self.encode(values)

    def _read(self, values: pa.Array) -> np.ndarray:
        if values.null_count == len(values):
            return np.full((len(values), self.width), np.nan, np.float32)
        lengths = pc.list_value_length(values).fill_null(0).to_numpy()
        if len(odd := lengths[(lengths != 0) & (lengths != self.width)]):
            raise InputError(
                f"The model reads {self.name!r} as {self.expected}, but one has {odd[0]}. Pad or cut them."
            )
        known = values.flatten().cast(pa.float32(), safe=False).to_numpy(zero_copy_only=False)
        if lengths.all():
            return known.reshape(-1, self.width)
        rows = np.full((len(values), self.width), np.nan, np.float32)
        rows[lengths > 0] = known.reshape(-1, self.width)
        return rows


def is_quantity(kind: pa.DataType) -> bool:
    return bool(is_number(kind) or pa.types.is_duration(kind) or pa.types.is_time(kind))


def is_moment(kind: pa.DataType) -> bool:
    return bool(pa.types.is_timestamp(kind) or pa.types.is_date(kind))


def _seconds(values: pa.Array) -> np.ndarray:
    if pa.types.is_date(values.type):
        values = values.cast(pa.timestamp("ms"))
    ticks = values.view(pa.int64() if values.type.bit_width == 64 else pa.int32())
    return ticks.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False) / _TICKS[values.type.unit]
