"""PyG as a `Library`, with pyg-lib's sampler and sparse adjacency."""

from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

import torch
from pyg_lib.sampler import neighbor_sample
from torch import Tensor, nn
from torch_geometric import nn as layers
from torch_sparse import SparseTensor

from benchmarks.peers.library import Layers, Library, Sample, mlp
from benchmarks.width import works


class _Gated(layers.GatedGraphConv):
    """It cannot narrow its input, so a projection comes first."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(outputs, 1)
        self.project = nn.Linear(inputs, outputs)

    def forward(self, rows: Tensor, block: SparseTensor) -> Tensor:
        return super().forward(self.project(rows), block)


class PygLayers(Layers):
    def layer(self, model: str, inputs: int, outputs: int, heads: int) -> nn.Module:
        match model:
            case "sage":
                return layers.SAGEConv(inputs, outputs)
            case "gat" | "gatv2":
                kind = layers.GATConv if model == "gat" else layers.GATv2Conv
                return kind(inputs, outputs // heads, heads, add_self_loops=False)
            case "gcn":
                return layers.GCNConv(inputs, outputs, add_self_loops=False)
            case "gin":
                return layers.GINConv(mlp(inputs, outputs))
            case "ggnn":
                return _Gated(inputs, outputs)
            case "mlp":
                return nn.Linear(inputs, outputs)
        raise NotImplementedError

    def convolve(self, layer: nn.Module, block: SparseTensor, rows: Tensor) -> Tensor:
        if isinstance(layer, nn.Linear):
            return layer(rows)
        if isinstance(layer, layers.GCNConv | layers.PNAConv | _Gated):  # these need a square block
            return layer(rows, block.sparse_resize((len(rows), len(rows))))[: block.size(0)]
        return layer((rows, rows[: block.size(0)]), block)


class Peer(PygLayers, Library):
    def __init__(self, messages: Tensor, nodes: int) -> None:
        targets, order = torch.ops.pyg.index_sort(messages[1], nodes)
        self.graph = _adjacency(targets, messages[0][order], nodes, nodes)
        self.graph.csr()

    def messages(self) -> Tensor:
        return torch.stack(self.graph.coo()[:2])

    def layer(self, model: str, inputs: int, outputs: int, heads: int) -> nn.Module:
        if model != "pna" or inputs > works.HIDDEN:  # it keeps a few inputs × inputs matrices
            return super().layer(model, inputs, outputs, heads)
        degrees = self.graph.storage.rowcount().bincount()
        scalers = ["identity", "amplification", "attenuation"]
        return layers.PNAConv(inputs, outputs, ["mean", "min", "max", "std"], scalers, degrees)

    def layered(self, sampler: str, seeds: Tensor, fanout: list[int]) -> Sample:
        if sampler != "neighbor":
            raise NotImplementedError
        targets, sources, nodes, _, *by_hop = self._sample(seeds, fanout)
        reached, edges = (accumulate(counts) for counts in by_hop)
        blocks = [
            _adjacency(targets[:count], sources[:count], *sizes)
            for count, sizes in zip(edges, pairwise(reached), strict=True)
        ]
        return Sample(blocks[::-1], nodes, seeds)

    def drawn(self, sampler: str, seeds: Tensor) -> tuple[Any, Tensor]:
        graph, size, length = self.graph, works.SUBGRAPH_NODES, works.WALK_LENGTH
        if sampler == "neighborhood":
            nodes = self._sample(seeds, [works.SUBGRAPH_FANOUT] * works.LAYERS)[2]
        elif sampler == "saint_node":
            nodes = graph.storage.row()[torch.randint(graph.nnz(), (size,))]
        elif sampler == "saint_walk":
            nodes = graph.random_walk(
                self._linked[torch.randint(len(self._linked), (size // (length + 1),))], length
            )
        else:
            raise NotImplementedError
        return self.induced(nodes := nodes.unique()), nodes

    def induced(self, nodes: Tensor) -> SparseTensor:
        return self.graph.saint_subgraph(nodes)[0]

    def deepwalk(self) -> tuple[nn.Module, Any]:
        shape = works.HIDDEN, works.DEEPWALK_LENGTH, works.DEEPWALK_WINDOW + 1
        table = layers.Node2Vec(self.messages(), *shape, num_nodes=self.graph.size(0), sparse=True)
        return table, lambda roots: table.loss(*table.sample(roots))

    @cached_property
    def _linked(self) -> Tensor:
        return self.graph.storage.rowcount().nonzero()[:, 0]

    def _sample(self, seeds: Tensor, fanout: list[int]) -> tuple[Any, ...]:
        return neighbor_sample(*self.graph.csr()[:2], seeds, fanout, return_edge_id=False)


def _adjacency(targets: Tensor, sources: Tensor, rows: int, columns: int) -> SparseTensor:
    return SparseTensor(
        row=targets, col=sources, sparse_sizes=(rows, columns), is_sorted=True, trust_data=True
    )
