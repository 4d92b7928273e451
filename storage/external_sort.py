"""Sorting any number of rows in bounded memory."""

import mmap
import tempfile
from collections.abc import Iterable, Iterator
from itertools import chain, pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa

from graphmill.common.files import Place, scratch_folder
from graphmill.common.threads import map_ahead

KEY = "_key"  # an int64 column, not negative
_SAMPLES_PER_PARTITION = 256


def sort_by_key(runs: Iterable[pa.Table], folder: Place, size: int) -> Iterator[pa.Table]:
    """Yield the rows in order, about `size` bytes at a time. If KEY is the only column, repeats collapse.

    Each run is sorted and spilled. Partitions are then cut at quantiles of the keys, not at
    node boundaries, so even one hub's edges are spread over as many as they need.
    """
    spilled = spill(map_ahead(_sorted, filter(len, runs), 1), folder)
    if not spilled:
        return
    keys = [run[KEY].to_numpy() for run in spilled]
    rows = size * sum(map(len, spilled)) // sum(run.nbytes for run in spilled)
    stride = max(1, rows // _SAMPLES_PER_PARTITION)
    sample = np.sort(np.concatenate([run[::stride] for run in keys]))
    cuts = np.unique([0, *sample[:: max(1, rows // stride)], np.iinfo(np.int64).max])

    def merge(bounds: tuple[int, int]) -> pa.Table:
        pieces = [run[slice(*np.searchsorted(key, bounds))] for run, key in zip(spilled, keys, strict=True)]
        return _sorted(pa.Table.from_batches(pieces))

    yield from filter(len, map_ahead(merge, pairwise(cuts), 1))


def _sorted(rows: pa.Table) -> pa.Table:
    keys = rows[KEY].to_numpy()
    if rows.num_columns > 1:
        return rows.take(np.argsort(keys, kind="stable"))
    keys = np.sort(keys)
    is_first = np.ones(len(keys), bool)
    is_first[1:] = keys[1:] != keys[:-1]
    return pa.table({KEY: keys if is_first.all() else keys[is_first]})


def spill(runs: Iterator[pa.Table], folder: Place) -> list[pa.RecordBatch]:
    """Move the runs to a nameless file, which not even a killed import can leave behind, and map it."""
    if (first := next(runs, None)) is None:
        return []
    with tempfile.TemporaryFile(dir=folder if isinstance(folder, Path) else scratch_folder()) as file:
        with pa.ipc.new_stream(file, first.schema) as writer:
            for run in chain([first], runs):
                writer.write_table(run.combine_chunks())
        file.flush()
        return list(pa.ipc.open_stream(pa.py_buffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))))
