"""Times, as float64: a number as it is, and a date or timestamp in microseconds since 1970."""

from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphmill.common.errors import InputError, examples
from graphmill.storage.arrow_types import is_number, is_text

ALWAYS, NOW = -np.inf, np.inf  # the time of what has none, and of a seed that sees everything


def as_times(values: pa.Array | pa.ChunkedArray, place: str) -> np.ndarray:
    """Return the times, with NaN for a missing one. A timestamp with no zone counts as UTC."""
    for kind in (pa.timestamp("ns", "UTC"), pa.timestamp("ns")) if is_text(values.type) else ():
        with suppress(pa.ArrowInvalid):
            values = values.cast(kind)
    if pa.types.is_timestamp(values.type) or pa.types.is_date(values.type):
        microseconds = pa.timestamp("us", getattr(values.type, "tz", None))
        values = values.cast(microseconds, safe=False).cast(pa.int64())
    if not is_number(values.type) and values.null_count < len(values):
        raise InputError(
            f"{place} holds {values.type} values, such as {examples(values.drop_null()[:2].to_pylist())}. "
            "Times must be numbers, or dates such as 2024-03-31 or 2024-03-31T17:00:00Z."
        )
    return np.asarray(pc.cast(values, pa.float64(), safe=False))


def require_times(values: pa.Array, place: str, first_row: int) -> None:
    """A row with no time might be of the future."""
    if not (is_known := np.isfinite(as_times(values, place))).all():
        raise InputError(
            f"{place} has no time in row {first_row + is_known.argmin() + 1}. Fill it in, or remove the row."
        )


def require_one_clock(columns: dict[str, pa.DataType]) -> None:
    """`columns` has the type of each table's time column, by a name for it."""
    by_kind = {is_number(kind): name for name, kind in columns.items() if not pa.types.is_null(kind)}
    if len(by_kind) > 1:
        raise InputError(
            f"{by_kind[True]} holds numbers and {by_kind[False]} holds dates, so they cannot be compared. "
            "Save all times in one way."
        )


def just_before(times: np.ndarray) -> np.ndarray:
    return np.nextafter(times, ALWAYS)
