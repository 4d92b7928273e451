"""DGL as a `Library`."""

from functools import cached_property
from typing import Any

import dgl
import torch
from dgl import dataloading
from dgl import nn as layers
from torch import Tensor, nn

from benchmarks.peers.library import Layers, Library, Sample, mlp
from benchmarks.width import works


class DglLayers(Layers):
    def layer(self, model: str, inputs: int, outputs: int, heads: int) -> nn.Module:
        isolated = {"allow_zero_in_degree": True}
        match model:
            case "sage":
                return layers.SAGEConv(inputs, outputs, "mean")
            case "gat" | "gatv2":
                kind = layers.GATConv if model == "gat" else layers.GATv2Conv
                return kind(inputs, outputs // heads, heads, **isolated)
            case "gcn":
                return layers.GraphConv(inputs, outputs, **isolated)
            case "gin":
                return layers.GINConv(mlp(inputs, outputs))
        raise NotImplementedError

    def convolve(self, layer: nn.Module, block: dgl.DGLGraph, rows: Tensor) -> Tensor:
        return layer(block, rows).flatten(1)  # joins GAT's heads


class Peer(DglLayers, Library):
    def __init__(self, messages: Tensor, nodes: int) -> None:
        self.graph = dgl.graph((messages[0], messages[1]), num_nodes=nodes)
        self.graph.adj_tensors("csc")

    def messages(self) -> Tensor:
        return torch.stack(self.graph.edges())

    def layered(self, sampler: str, seeds: Tensor, fanout: list[int]) -> Sample:
        kind = dataloading.LaborSampler if sampler == "labor" else dataloading.NeighborSampler
        inputs, outputs, blocks = kind(fanout[::-1]).sample(self.graph, seeds.to(self.graph.idtype))
        return Sample(blocks, inputs, outputs)

    def drawn(self, sampler: str, seeds: Tensor) -> tuple[Any, Tensor]:
        if sampler == "neighborhood":
            shadow = dataloading.ShaDowKHopSampler([works.SUBGRAPH_FANOUT] * works.LAYERS)
            subgraph = shadow.sample(self.graph, seeds)[2]
        elif sampler in self._saint:
            subgraph = self._saint[sampler].sample(self.graph, None)
        else:
            raise NotImplementedError
        return subgraph, subgraph.ndata[dgl.NID]

    @cached_property
    def _saint(self) -> dict[str, dataloading.SAINTSampler]:
        size, length = works.SUBGRAPH_NODES, works.WALK_LENGTH
        budgets = {"node": size, "edge": size // 2, "walk": (size // (length + 1), length)}
        return {f"saint_{mode}": dataloading.SAINTSampler(mode, budget) for mode, budget in budgets.items()}

    def induced(self, nodes: Tensor) -> dgl.DGLGraph:
        return dgl.node_subgraph(self.graph, nodes, store_ids=False)

    def deepwalk(self) -> tuple[nn.Module, Any]:
        table = layers.DeepWalk(self.graph, works.HIDDEN, works.DEEPWALK_LENGTH + 1, works.DEEPWALK_WINDOW)
        return table, lambda roots: table(table.sample(roots).clamp(min=0))  # a dead end gives -1
