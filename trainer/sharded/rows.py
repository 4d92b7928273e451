"""A matrix with a row for each node, of which a worker holds some and fetches the rest."""

import numpy as np
import torch
from torch import Tensor

from graphmill.common.buffers import recycled
from graphmill.common.jit import kernel, prefetch, prefetch_row
from graphmill.common.threads import in_slices
from graphmill.samplers import Block
from graphmill.trainer.sharded.exchange import Exchange
from graphmill.trainer.sharded.layout import Layout

_AHEAD = 8  # rows


class SpreadRows:
    """`values` has a row for each node of `span`, or only for the ascending `nodes` within it.

    Peers may ask for rows from the moment that this exists until `withdraw`.
    """

    def __init__(
        self,
        exchange: Exchange,
        layout: Layout,
        name: str,
        values: np.ndarray,
        span: range,
        nodes: np.ndarray | None = None,
    ) -> None:
        self._exchange, self._layout, self._name = exchange, layout, name
        self._values, self._span, self._row_of = values, span, None
        if nodes is not None and len(nodes) < len(span):
            self._row_of = np.zeros(len(span), np.int32)
            self._row_of[nodes - span.start] = np.arange(len(nodes))
        self._hot_slots, self._hot_values = np.empty(0, np.int32), values[:0]
        self.counts = np.zeros(3, np.int64)  # of the rows read so far: local, cached and fetched
        exchange.services[name] = lambda nodes: [self._copy_local(nodes, self._buffer(len(nodes)))]

    def withdraw(self) -> None:
        del self._exchange.services[self._name]

    def keep_hot(self, nodes: np.ndarray) -> None:
        """Fetch these remote rows once, and read them from here from now on."""
        self._hot_values = self.take(nodes).numpy()
        self._hot_slots = np.full(self._layout.bounds[-1], -1, np.int32)
        self._hot_slots[nodes] = np.arange(len(nodes))

    def take(self, nodes: np.ndarray) -> Tensor:
        rows, places = self.gather(nodes)
        return rows[torch.from_numpy(places)]

    def read_by(self, block: Block) -> tuple[Tensor, Block]:
        """Return the rows that a block on the whole graph's nodes reads, and the block that reads those."""
        nodes, block = block.compacted
        rows, places = self.gather(nodes.numpy())
        return rows, block.reading(places, len(places))

    def gather(self, nodes: np.ndarray) -> tuple[Tensor, np.ndarray]:
        """Return these nodes' rows, and the place of each. They lie by origin, so replies land in place."""
        held = self._span.start, self._span.stop
        ordered, places, ends = _by_origin(nodes, *held, self._hot_slots, self._layout.bounds)
        rows = self._buffer(len(nodes))
        (local, hot, *far), (for_local, for_hot, *for_far) = (
            np.split(each, ends) for each in (ordered, rows)
        )
        wanted = {peer: theirs for peer, theirs in enumerate(far) if len(theirs)}
        self._exchange.ask([self._name], wanted, into=dict(enumerate(for_far)))
        self._copy_local(local, for_local)
        _copy(self._hot_values, self._hot_slots[hot], for_hot)
        self.counts += len(local), len(hot), sum(map(len, far))
        return torch.from_numpy(rows), places

    def _copy_local(self, nodes: np.ndarray, out: np.ndarray) -> np.ndarray:
        rows = (nodes - self._span.start).astype(np.int32, copy=False)
        return _copy(self._values, rows if self._row_of is None else self._row_of[rows], out)

    def _buffer(self, rows: int) -> np.ndarray:
        width = self._values.shape[1]
        return recycled(rows * width, np.float32).reshape(rows, width)


def _copy(values: np.ndarray, rows: np.ndarray, out: np.ndarray) -> np.ndarray:
    if len(rows):
        in_slices(_copy_rows, len(rows), out.size, values, rows, out)
    return out


@kernel
def _by_origin(
    nodes: np.ndarray, first: int, stop: int, hot_slots: np.ndarray, bounds: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Sort by counting: local, hot, then each owner's. Return the order, each node's place, and the ends."""
    places, cursors = np.empty(len(nodes), np.int32), np.zeros(len(bounds) + 2, np.int64)
    for i, node in enumerate(nodes):
        prefetch(hot_slots, nodes[min(i + 4 * _AHEAD, len(nodes) - 1)])
        origin = 0
        if not first <= node < stop:
            is_hot = len(hot_slots) and hot_slots[node] >= 0
            origin = 1 if is_hot else 1 + int(np.searchsorted(bounds, node, "right"))
        places[i] = origin
        cursors[origin + 1] += 1
    cursors, ordered = np.cumsum(cursors), np.empty(len(nodes), np.int32)
    for i, group in enumerate(places):
        ordered[cursors[group]], places[i] = nodes[i], cursors[group]
        cursors[group] += 1
    return ordered, places, cursors[:-2]


@kernel
def _copy_rows(start: int, stop: int, values: np.ndarray, rows: np.ndarray, out: np.ndarray) -> None:
    for i in range(start, stop):
        prefetch_row(values, rows[min(i + _AHEAD, stop - 1)])
        source, target = values[rows[i]], out[i]
        for column in range(len(source)):
            target[column] = source[column]
