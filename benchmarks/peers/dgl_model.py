"""The graph and the models in DGL."""

import dgl
import torch
from dgl.nn import GATConv, SAGEConv
from torch import Tensor, nn

from benchmarks.peers.harness import Stack, load


class DglStack(Stack):
    def convolve(self, layer: nn.Module, block: dgl.DGLGraph, rows: Tensor) -> Tensor:
        return layer(block, rows).flatten(1)  # joins GAT's heads


def build(model: str, **shape: int) -> Stack:
    layers = {
        "sage": lambda inputs, outputs, _: SAGEConv(inputs, outputs, "mean"),
        "gat": lambda inputs, outputs, heads: GATConv(
            inputs, outputs // heads, heads, allow_zero_in_degree=True
        ),
    }
    return DglStack(layers[model], **shape)


def load_graph() -> dgl.DGLGraph:
    """Given as CSC, the form that sampling and aggregation read, so that DGL converts nothing."""
    offsets = load("offsets")
    implicit_edge_ids = torch.empty(0, dtype=torch.int64)
    return dgl.graph(
        ("csc", (offsets, load("neighbors").long(), implicit_edge_ids)), num_nodes=len(offsets) - 1
    )
