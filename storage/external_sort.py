"""Sorting any number of rows in bounded memory."""

from collections.abc import Iterable, Iterator
from itertools import pairwise

import numpy as np
import pyarrow as pa

from graphmill.common.files import Place
from graphmill.common.threads import map_ahead
from graphmill.storage.pieces import piece_size, regroup, spill

KEY = "_key"  # an int64 column, not negative
_SAMPLES_PER_PARTITION = 256
_SORTS_IN_FLIGHT = 2


def sorted_runs(batches: Iterable[pa.RecordBatch], folder: Place, piece: int) -> list[pa.RecordBatch]:
    """Sort the rows by KEY, up to about `piece` bytes at a time, and spill them."""
    return spill(map_ahead(_sorted, regroup(filter(len, batches), piece), _SORTS_IN_FLIGHT), folder)


def merged(spilled: list[pa.RecordBatch], piece: int) -> Iterator[pa.Table]:
    """Yield the rows of sorted runs in order. If KEY is the only column, repeats collapse.

    Pieces are cut at quantiles of the keys, not at node boundaries, so even one hub's edges are spread over
    as many as they need.
    """
    if not spilled:
        return
    keys = [run[KEY].to_numpy() for run in spilled]
    total = sum(run.nbytes for run in spilled)
    rows = piece_size(total, piece) * sum(map(len, spilled)) // total
    stride = max(1, rows // _SAMPLES_PER_PARTITION)
    sample = np.sort(np.concatenate([run[::stride] for run in keys]))
    cuts = np.unique([0, *sample[:: max(1, rows // stride)], np.iinfo(np.int64).max])

    def merge(bounds: tuple[int, int]) -> pa.Table:
        pieces = [run[slice(*np.searchsorted(key, bounds))] for run, key in zip(spilled, keys, strict=True)]
        return _sorted(pa.Table.from_batches(pieces))

    yield from filter(len, map_ahead(merge, pairwise(cuts), _SORTS_IN_FLIGHT))


def _sorted(rows: pa.Table) -> pa.Table:
    keys = np.concatenate([np.empty(0, np.int64), *(chunk.to_numpy() for chunk in rows[KEY].chunks)])
    if rows.num_columns > 1:
        return rows.take(_stable_order(keys)).combine_chunks()
    keys.sort()
    is_new = keys[1:] != keys[:-1]
    return pa.table({KEY: keys if is_new.all() else keys[np.r_[True, is_new]]})


def _stable_order(keys: np.ndarray) -> np.ndarray:
    """NumPy's stable sort is not vectorised, and takes several times as long as this."""
    order = np.argsort(keys)
    if (is_new := np.diff(keys[order]) != 0).all():
        return order
    order[1:] |= np.cumsum(is_new) << 32
    return np.sort(order) & 0xFFFFFFFF
