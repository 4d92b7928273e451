"""The graph in DGL."""

import dgl
import torch

from benchmarks.peers.harness import load


def load_graph() -> dgl.DGLGraph:
    """Given as CSC, the form that sampling and aggregation read, so that DGL converts nothing."""
    offsets = load("offsets")
    implicit_edge_ids = torch.empty(0, dtype=torch.int64)
    return dgl.graph(
        ("csc", (offsets, load("neighbors").long(), implicit_edge_ids)), num_nodes=len(offsets) - 1
    )
