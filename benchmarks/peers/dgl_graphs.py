"""Graph classification with DGL's GraphDataLoader, over a list of graphs in memory."""

import dgl
import torch
from dgl.dataloading import GraphDataLoader
from dgl.nn import GINConv, SumPooling
from torch import Tensor

from benchmarks.molecules import BATCH_SIZE, molecules
from benchmarks.peers.graph_harness import Gin, time_epochs


def run(batch: tuple[dgl.DGLGraph, Tensor]) -> tuple[Tensor, Tensor]:
    union, labels = batch
    return model(union.ndata["x"], lambda conv, x: conv(union, x), lambda x: pool(union, x)), labels


if __name__ == "__main__":
    graphs = []
    for x, edges, label in molecules():
        graphs.append((dgl.add_reverse_edges(dgl.graph(tuple(torch.tensor(edges)))), label))
        graphs[-1][0].ndata["x"] = torch.tensor(x)
    model, pool = Gin(GINConv), SumPooling()
    time_epochs(model, GraphDataLoader(graphs, batch_size=BATCH_SIZE, shuffle=True), run)
