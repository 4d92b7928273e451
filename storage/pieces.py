"""Streams of rows, in pieces that keep several threads busy and memory bounded."""

import math
import mmap
import tempfile
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, repeat, takewhile
from pathlib import Path
from typing import Any

import pyarrow as pa

from graphmill.common.files import Place, scratch_folder
from graphmill.common.threads import map_ahead, thread_count

_SMALLEST_PIECE = 2**22  # less is not worth a file or a thread
_PIECE_UNIT = 2**19  # n * n of these make n pieces


def pieces_in_flight() -> int:
    """Return how many pieces to work on at once. The cap bounds memory on large machines."""
    return min(thread_count(), 4)


def on_threads(function: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
    return map_ahead(function, items, pieces_in_flight())


def read_ahead[Item](items: Iterator[Item]) -> Iterator[Item]:
    """Make the next item on another thread while the caller works on this one."""
    end: Any = object()
    return takewhile(lambda item: item is not end, map_ahead(lambda rest: next(rest, end), repeat(items), 1))


def piece_size(total: int, most: int) -> int:
    """Return the bytes of a piece of a table. Their size and their number both grow as the root of `total`.

    So even a small table has several for threads to share, and a large one has not too many files.
    """
    return min(most, max(_SMALLEST_PIECE, math.isqrt(total * _PIECE_UNIT)))


def regroup(batches: Iterable[pa.RecordBatch], most: int) -> Iterator[pa.Table]:
    """Join small batches into tables, which grow with the stream to about `most` bytes."""
    group: list[pa.RecordBatch] = []
    held = total = 0
    for batch in batches:
        group.append(batch)
        held += batch.nbytes
        if held >= piece_size(total, most):
            yield pa.Table.from_batches(group)
            group, held, total = [], 0, total + held
    if group:
        yield pa.Table.from_batches(group)


def spill(runs: Iterator[pa.Table | pa.RecordBatch], folder: Place) -> list[pa.RecordBatch]:
    """Move the runs to a nameless file, which not even a killed import can leave behind, and map it."""
    if (first := next(runs, None)) is None:
        return []
    with tempfile.TemporaryFile(dir=folder if isinstance(folder, Path) else scratch_folder()) as file:
        with pa.ipc.new_stream(file, first.schema) as writer:
            for run in chain([first], runs):
                writer.write(run)
        file.flush()
        return list(pa.ipc.open_stream(pa.py_buffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))))
