"""GraphSAGE over the whole graph in DGL. Only the pass is timed: no start-up, loading or output."""

import time

import torch

from benchmarks.peers.dgl_model import build, load_graph
from benchmarks.peers.harness import load
from benchmarks.workload import LAYERS

if __name__ == "__main__":
    graph, features, model = load_graph(), load("features"), build("sage").eval()
    start = time.perf_counter()
    with torch.no_grad():
        model([graph] * LAYERS, features).argmax(dim=1)
    print(time.perf_counter() - start)
