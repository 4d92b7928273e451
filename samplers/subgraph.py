"""Samplers that choose a set of nodes, and train on every edge among them."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from pydantic import PositiveInt

from graphmill.common.errors import InputError
from graphmill.common.keys import derive
from graphmill.samplers.base import DEFAULT_LAYERS, Layers, Sampler, Share, node_numbers
from graphmill.samplers.batch import Batch, Block
from graphmill.samplers.kernels import fetch, induce, joined, pick, relabel
from graphmill.samplers.layered import expand
from graphmill.storage.graph import Graph
from graphmill.storage.relational import RelationalTopology

DEFAULT_MAX_NODES = 2**16


@dataclass(frozen=True)
class Subgraph:
    """Row i stands for `nodes[i]`, and hears from the rows `sources[offsets[i] : offsets[i + 1]]`."""

    nodes: np.ndarray
    offsets: np.ndarray
    sources: np.ndarray
    edges: np.ndarray  # each edge's position in the graph's `neighbours`
    weights: np.ndarray | None = None  # see `Block.weights`
    flows: np.ndarray | None = None  # see `Block.flows`

    @classmethod
    def induced(cls, graph: Graph, nodes: np.ndarray) -> Self:
        offsets, sources, edges = induce(graph.offsets, graph.neighbours, nodes)
        if isinstance(graph.topology, RelationalTopology):
            return cls(nodes, offsets, sources, edges, flows=fetch(graph.topology.flow_numbers, edges))
        return cls(nodes, offsets, sources, edges)

    def batch(self, seed_rows: np.ndarray, layers: int, num_nodes: int) -> Batch:
        """Return a layer's block for each hop, without the rows that cannot reach the seeds."""
        local = expand(seed_rows.astype(np.int32), len(self.nodes), [self._edges_into] * layers)
        first, *others = local.blocks
        seeds = torch.from_numpy(self.nodes.take(local.seeds.numpy()))
        return Batch((first.reading(self.nodes, num_nodes), *others), seeds, local.seed_rows)

    def _edges_into(self, rows: np.ndarray) -> Block:
        if self.weights is None and self.flows is None:
            return Block.of(*pick(self.offsets, rows, values=self.sources), rows, len(self.nodes))
        offsets, edges = pick(self.offsets, rows)
        weights = None if self.weights is None else fetch(self.weights, edges)
        block = Block.of(offsets, fetch(self.sources, edges), rows, len(self.nodes), weights)
        if self.flows is None:
            return block
        return replace(
            block, flows=torch.from_numpy(fetch(self.flows, edges)), positions=fetch(self.edges, edges)
        )


class SubgraphSampler(Sampler):
    layers: Layers = None
    max_nodes: PositiveInt | None = None
    """The most nodes in a step, over all workers. Default: 65,536, or more if the other settings need it."""

    @abstractmethod
    def nodes(self, graph: Graph, seeds: np.ndarray, key: int) -> np.ndarray:
        """Return the distinct nodes of one subgraph, as int32."""

    @property
    def fixed_layers(self) -> int | None:
        return self.layers

    @property
    def budget(self) -> int:
        return self.max_nodes or DEFAULT_MAX_NODES

    def resolved(self, graph: Graph, seeds: np.ndarray, layers: int) -> Self:
        return self._with_room_for(min(self.batch_size, len(seeds)), "sampler.batch_size", layers)

    def subgraph(self, graph: Graph, seeds: np.ndarray, key: int) -> Subgraph:
        return Subgraph.induced(graph, self.nodes(graph, node_numbers(graph, seeds), key))

    def sample(self, graph: Graph, seeds: np.ndarray, key: int) -> Batch:
        subgraph = self.subgraph(graph, seeds, key)
        _, rows = relabel(joined(subgraph.nodes, seeds), graph.num_nodes)
        return subgraph.batch(rows[len(subgraph.nodes) :], self.layers or DEFAULT_LAYERS, graph.num_nodes)

    def _with_room_for(self, nodes: int, setting: str, layers: int) -> Self:
        if nodes > (self.max_nodes or nodes):
            raise InputError(
                f"sampler.max_nodes is {self.max_nodes:,}, but a step needs room for {nodes:,} nodes. "
                f"Raise it, or lower {setting}."
            )
        return self.with_defaults(layers=layers, max_nodes=max(DEFAULT_MAX_NODES, 2 * nodes))

    def _for_worker(self, share: Share) -> Self:
        return self.model_copy(update={"max_nodes": max(1, self.budget // share.size)})

    def _joined(self, graph: Graph, kept: np.ndarray, more: np.ndarray, key: int) -> np.ndarray:
        """Return the distinct nodes `kept`, and then as many of the others as fit, chosen uniformly."""
        nodes, _ = relabel(joined(kept, more), graph.num_nodes)
        room, others = max(0, self.budget - len(kept)), nodes[len(kept) :]
        if len(others) <= room:
            return nodes
        chosen = np.random.default_rng(derive(key, "cut")).choice(
            len(others), room, replace=False, shuffle=False
        )
        return np.concatenate([kept, others[np.sort(chosen)]])
