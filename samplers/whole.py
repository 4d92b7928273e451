"""Batches that sample nothing: whole graphs of a collection, or nodes with no edges at all."""

from dataclasses import replace

import numpy as np
import torch

from graphmill.samplers.base import Layers, Sampler, node_numbers
from graphmill.samplers.batch import Batch, Block
from graphmill.samplers.kernels import pick, relabel
from graphmill.samplers.layered import expand, neighbour_block
from graphmill.storage.graph import Graph


class _Unsampled(Sampler):
    layers: Layers = 1

    @property
    def fixed_layers(self) -> int:
        return self.layers or 1


class Edgeless(_Unsampled):
    """For a model that ignores the edges."""

    @property
    def honours_time(self) -> bool:
        return True

    def sample(self, graph: Graph, seeds: np.ndarray, key: int) -> Batch:
        def alone(nodes: np.ndarray) -> Block:
            return Block.of(np.zeros(len(nodes) + 1, np.int64), nodes[:0], nodes, graph.num_nodes)

        return expand(node_numbers(graph, seeds), graph.num_nodes, [alone] * self.fixed_layers)


class Unions(_Unsampled):
    """Seeds are graph numbers, and a batch is the disjoint union of those graphs."""

    def sample(self, graph: Graph, seeds: np.ndarray, key: int) -> Batch:
        offsets, nodes = pick(graph.graphs.offsets, seeds, values=graph.graphs.members)
        return replace(_union(graph, seeds, offsets, nodes, self.fixed_layers), items=torch.tensor(seeds))


class Enclosing(_Unsampled):
    """Seeds are nodes, and a batch is the whole of their graphs. A plain graph counts as one."""

    def sample(self, graph: Graph, seeds: np.ndarray, key: int) -> Batch:
        seeds, graphs = node_numbers(graph, seeds), np.zeros(1, np.int32)
        if graph.manifest.graphs:
            graphs = np.unique(graph.graphs.of_nodes[seeds])
            offsets, nodes = pick(graph.graphs.offsets, graphs, values=graph.graphs.members)
        else:
            offsets, nodes = np.array([0, graph.num_nodes]), np.arange(graph.num_nodes, dtype=np.int32)
        rows = relabel(np.concatenate([nodes, seeds]), graph.num_nodes)[1][len(nodes) :]
        batch = _union(graph, graphs, offsets, nodes, self.fixed_layers)
        return replace(batch, seeds=torch.from_numpy(seeds), seed_rows=torch.from_numpy(rows))


def _union(graph: Graph, graphs: np.ndarray, offsets: np.ndarray, nodes: np.ndarray, layers: int) -> Batch:
    """One block serves every layer after the first, so its derived forms are made once."""
    rows = np.arange(len(nodes), dtype=np.int32)
    pooling = Block.of(offsets, rows, np.zeros(len(graphs), np.int32), len(nodes))
    first = replace(neighbour_block(graph, nodes), graphs=pooling)
    blocks = first, *[first.compacted[1]] * (layers - 1)
    return Batch(blocks, first.selves, pooling.sources, graphs=graphs)
