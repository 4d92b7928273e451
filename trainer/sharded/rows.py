"""A matrix with a row for each node, of which a worker holds some and fetches the rest."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from graphmill.common.buffers import recycled
from graphmill.common.jit import kernel, prefetch_row
from graphmill.common.threads import in_slices
from graphmill.samplers import Block
from graphmill.samplers.kernels import fetch
from graphmill.trainer.sharded.exchange import Exchange
from graphmill.trainer.sharded.layout import Layout, within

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
        self._hot, self._hot_values = np.empty(0, np.int32), values[:0]
        self.counts = np.zeros(3, np.int64)  # of the rows read so far: local, cached and fetched
        exchange.services[name] = lambda nodes: [self._copy_local(nodes, self._buffer(len(nodes)))]

    def withdraw(self) -> None:
        del self._exchange.services[self._name]

    def keep_hot(self, nodes: np.ndarray) -> None:
        """Fetch these remote rows once, and read them from here from now on."""
        self._hot_values, self._hot = self.take(nodes).numpy(), nodes

    def take(self, nodes: np.ndarray) -> Tensor:
        rows, places = self.gather(nodes)
        return rows[torch.from_numpy(places)]

    def read_by(self, block: Block) -> tuple[Tensor, Block]:
        """Return the rows that a block on the whole graph's nodes reads, and the block that reads those."""
        nodes, block = block.compacted
        rows, places = self.gather(nodes.numpy())
        sources, selves = (
            torch.from_numpy(fetch(places, ends.numpy())) for ends in (block.sources, block.selves)
        )
        return rows, replace(block, sources=sources, selves=selves)

    def gather(self, nodes: np.ndarray) -> tuple[Tensor, np.ndarray]:
        """Return these nodes' rows, and the place of each. They lie by origin, so replies land in place."""
        is_local = within(nodes, self._span)
        local, far = np.flatnonzero(is_local), np.flatnonzero(~is_local)
        slots = np.searchsorted(self._hot, nodes[far])
        is_hot = np.append(self._hot, -1)[slots] == nodes[far]
        hot, cold = far[is_hot], far[~is_hot]
        asked = {peer: cold[theirs] for peer, theirs in self._layout.by_owner(nodes[cold]).items()}
        groups = [local, hot, *asked.values()]

        rows = self._buffer(len(nodes))
        for_local, for_hot, *for_peers = np.split(rows, np.cumsum([len(group) for group in groups[:-1]]))
        wanted = {peer: nodes[theirs] for peer, theirs in asked.items()}
        self._exchange.ask([self._name], wanted, into=dict(zip(asked, for_peers, strict=True)))
        self._copy_local(nodes[local], for_local)
        _copy(self._hot_values, slots[is_hot].astype(np.int32), for_hot)

        places = np.empty(len(nodes), np.int32)
        places[np.concatenate(groups)] = np.arange(len(nodes), dtype=np.int32)
        self.counts += len(local), len(hot), len(cold)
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
def _copy_rows(start: int, stop: int, values: np.ndarray, rows: np.ndarray, out: np.ndarray) -> None:
    for i in range(start, stop):
        prefetch_row(values, rows[min(i + _AHEAD, stop - 1)])
        source, target = values[rows[i]], out[i]
        for column in range(len(source)):
            target[column] = source[column]
