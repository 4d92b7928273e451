"""A quick look at cells of text, which spares most columns the slower ways of tidying them."""

import re

import numpy as np
import pyarrow as pa


class Bounds:
    """What a cell may start and end with, each as a pattern for one ASCII character."""

    def __init__(self, first: str, last: str) -> None:
        self._first, self._last = (
            np.array([bool(re.match(pattern.encode(), bytes([byte]))) for byte in range(256)])
            for pattern in (first, last)
        )

    def fit(self, cells: pa.Array) -> bool:
        """Whether there are cells, and all are filled, and start and end in this way."""
        if cells.null_count or not len(cells) or cells.type != pa.string():
            return False
        _, offsets, content = cells.buffers()
        bounds = np.frombuffer(offsets, np.int32, len(cells) + 1, 4 * cells.offset)
        text, starts, ends = np.frombuffer(content or b"", np.uint8), bounds[:-1], bounds[1:]
        return bool(
            (starts < ends).all()
            and self._first.take(text.take(starts)).all()
            and self._last.take(text.take(ends - 1)).all()
        )


WORDS = Bounds("[0-9A-Za-z]", "[0-9A-Za-z]")  # no comment, rule or padded cell is like this
NUMBERS = Bounds("[-0-9]", "[0-9]")  # and no padded cell, or mark for a missing value, like this
