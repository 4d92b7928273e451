"""What some models read beside their input rows. It is looked up after sampling, so any sampler serves."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from pydantic import InstanceOf
from torch import Tensor

from graphmill.samplers import Batch, Block, Share
from graphmill.samplers.base import Step, Wrapper
from graphmill.storage.columns import Columns
from graphmill.storage.edge_keys import pair_keys
from graphmill.storage.graph import Graph
from graphmill.storage.relational import RelationalTopology
from graphmill.trainer import ops
from graphmill.trainer.features import Encoder, Encoders


@dataclass(frozen=True)
class SideInputs:
    """Degrees, and the features of edges and of a collection's graphs."""

    encoders: Encoders = field(default_factory=Encoders)
    degrees: bool = False
    edges_in_blocks: bool = False  # whether layers read the features of the edges that carry messages
    edges_are_items: bool = False  # whether the head reads those of the edges that it predicts
    _encoded: dict[tuple[str, str], ops.Rows] = field(default_factory=dict, compare=False)

    @property
    def is_empty(self) -> bool:
        return not (self.degrees or self.edges_in_blocks or self.edges_are_items or self.encoders.graphs)

    def add_to_batch(self, graph: Graph, batch: Batch, key: int = 0) -> Batch:
        if self.degrees or self.edges_in_blocks:
            batch = batch.map_blocks(partial(self.add_to_block, graph, cut=batch.cut, key=key))
        if self.encoders.graphs and batch.graphs is not None:
            features = self._rows(self.encoders.graphs, graph.graphs, batch.graphs)
            batch = batch.map_blocks(lambda block, *_: replace(block, graph_features=features))
        if self.edges_are_items and batch.items is not None:
            batch = replace(batch, item_features=self.of_edges(graph, batch.items.numpy()))
        return batch

    def add_to_block(
        self,
        graph: Graph,
        block: Block,
        destinations: np.ndarray,
        sources: np.ndarray,
        cut: np.ndarray | None = None,
        key: int = 0,
    ) -> Block:
        """`destinations` has the node number of each output row, and `sources` that of each edge's source."""
        found: dict[str, Any] = {}
        if self.degrees:
            heard_at = None if block.times is None else block.times.repeat(block.counts.numpy())
            # A sampler that honours time has counted the destinations' edges already.
            degrees = _degrees(graph, destinations, cut, None) if block.degrees is None else block.degrees
            found["degrees"] = torch.maximum(degrees, block.counts)
            found["source_degrees"] = _degrees(graph, sources, cut, heard_at)
        if self.edges_in_blocks:
            if block.positions is None:
                rows = _edge_rows(graph, pair_keys(sources, destinations.repeat(block.counts.numpy())), key)
            else:
                rows, is_edge = np.full(block.num_edges, -1), block.positions >= 0
                rows[is_edge] = graph.topology.rows[block.positions[is_edge]]
            found["edge_features"] = self.of_edges(graph, rows)
        return replace(block, **found) if found else block

    def of_edges(self, graph: Graph, rows: np.ndarray) -> Tensor:
        """Each relation has its own columns. The others, and all for a row of -1, are zeros."""
        features, column = torch.zeros(len(rows), self.encoders.edge_width), 0
        for edges, encoder in self.encoders.of_edges(graph):
            if len(own := np.flatnonzero((rows >= edges.start) & (rows < edges.start + edges.count))):
                values = self._rows(encoder, edges, rows[own] - edges.start)
                if values.shape == features.shape:
                    return values
                features[:, column : column + encoder.width].index_copy_(0, torch.from_numpy(own), values)
            column += encoder.width
        return features

    def _rows(self, encoder: Encoder, table: Columns, rows: np.ndarray) -> Tensor:
        if (name := (str(table), getattr(table, "name", ""))) not in self._encoded:
            self._encoded[name] = encoder.encode(table)
        return ops.dense_rows(ops.select(self._encoded[name], torch.tensor(rows)))


NO_SIDE_INPUTS = SideInputs()


def _degrees(graph: Graph, nodes: np.ndarray, cut: np.ndarray | None, times: np.ndarray | None) -> Tensor:
    """A degree that counted later edges, or those that were cut, would hint at them."""
    if times is not None:
        assert isinstance(graph.topology, RelationalTopology)
        return torch.from_numpy(graph.topology.visible(nodes, times).sum(axis=1, dtype=np.float32))
    degrees = graph.offsets[1:].take(nodes) - graph.offsets.take(nodes)
    if cut is not None:
        degrees -= np.searchsorted(cut, nodes, "right") - np.searchsorted(cut, nodes)
    return torch.from_numpy(degrees.astype(np.float32))


def _edge_rows(graph: Graph, keys: np.ndarray, key: int) -> np.ndarray:
    """Return each message's row of the edge table, or -1 for a loop that a sampler added.

    Messages between the same two nodes take their parallel edges in turn, from a start that `key` chooses.
    """
    if not len(graph.neighbours):
        return np.full(len(keys), -1)
    order = np.argsort(keys, kind="stable")
    ordered, known = keys[order], graph.topology.keys
    first, turn = np.searchsorted(known, ordered), np.arange(len(keys)) - np.searchsorted(ordered, ordered)
    copies, rows = np.searchsorted(known, ordered, "right") - first, np.empty(len(keys), np.int64)
    places = first + (key % 2**32 + turn) % copies.clip(1)
    rows[order] = np.where(copies, graph.topology.rows_of_keys.take(places, mode="clip"), -1)
    return rows


class WithSideInputs(Wrapper):
    """Another sampler's batches, with the side inputs added. They are always sampled on the CPU."""

    side_inputs: InstanceOf[SideInputs]

    def sample(self, graph: Graph, seeds: np.ndarray, key: int) -> Batch:
        return self.side_inputs.add_to_batch(graph, self.inner.sample(graph, seeds, key), key)

    def steps(self, graph: Graph, seeds: np.ndarray) -> int:
        return self.inner.steps(graph, seeds)

    def schedule(self, *arguments: Any, **options: Any) -> Iterator[Step]:
        return self.inner.schedule(*arguments, **options)

    def _batch_maker(self, graph: Graph, seeds: np.ndarray, share: Share) -> Callable[[Step], Batch]:
        make = self.inner._batch_maker(graph, seeds, share)
        return lambda step: self.side_inputs.add_to_batch(graph, make(step), step.key)
