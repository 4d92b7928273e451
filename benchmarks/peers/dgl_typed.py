"""Mini-batch steps on a DGL heterograph, whose types are the even and the odd nodes."""

import sys
from itertools import product

import dgl
import numpy as np
import torch
from dgl.dataloading import DataLoader, NeighborSampler
from dgl.nn import HeteroGraphConv, SAGEConv
from torch import nn

from benchmarks.peers.harness import load, time_calls
from benchmarks.workload import (
    BATCH_SIZE,
    CLASSES,
    DROPOUT,
    FEATURES,
    HIDDEN,
    LEARNING_RATE,
    TYPED_FANOUT,
    TYPES,
)


def load_graph() -> dgl.DGLGraph:
    offsets, src = load("offsets").numpy(), load("neighbors").numpy()
    dst, relations = np.repeat(np.arange(len(offsets) - 1, dtype=np.int32), np.diff(offsets)), {}
    count = len(offsets) // 2
    for (first, of), (second, to) in product(enumerate(TYPES), repeat=2):
        own = (src % 2 == first) & (dst % 2 == second)
        csc = np.searchsorted(dst[own] // 2, np.arange(count + 1)), src[own] // 2, np.empty(0)
        relations[of, f"{of}_{to}", to] = "csc", tuple(torch.from_numpy(part).long() for part in csc)
    return dgl.heterograph(relations, dict.fromkeys(TYPES, count))


def training_step(graph: dgl.DGLGraph):
    features = {name: load("features")[parity::2].contiguous() for parity, name in enumerate(TYPES)}
    labels = load("labels")[::2]
    layers = nn.ModuleList(
        HeteroGraphConv({name: SAGEConv(*widths, "mean") for name in graph.etypes})
        for widths in [(FEATURES, HIDDEN), (HIDDEN, HIDDEN), (HIDDEN, CLASSES)]
    )
    optimizer = torch.optim.Adam(layers.parameters(), LEARNING_RATE)

    def step(batch) -> None:
        inputs, outputs, blocks = batch
        rows = {name: features[name].index_select(0, nodes) for name, nodes in inputs.items()}
        for layer, block in zip(layers, blocks, strict=True):
            rows = layer(block, rows)
            if layer is not layers[-1]:
                rows = {name: nn.functional.dropout(x.relu(), DROPOUT) for name, x in rows.items()}
        optimizer.zero_grad()
        nn.functional.cross_entropy(rows[TYPES[0]], labels[outputs[TYPES[0]]]).backward()
        optimizer.step()

    return step


if __name__ == "__main__":
    graph, seeds = load_graph(), load("seeds")
    sampler = NeighborSampler(TYPED_FANOUT[::-1])  # DGL lists the outermost hop first
    loader = DataLoader(
        graph, {TYPES[0]: seeds[seeds % 2 == 0] // 2}, sampler, batch_size=BATCH_SIZE, shuffle=True
    )
    time_calls((lambda batch: None) if sys.argv[2] == "sampling" else training_step(graph), loader)
