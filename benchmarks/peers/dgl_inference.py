"""GraphSAGE over the whole graph in DGL. Only the pass is timed: no start-up, loading or output."""

import time

from benchmarks.peers.dgl_library import DglLayers
from benchmarks.peers.dgl_loading import load_graph
from benchmarks.peers.harness import load, network

if __name__ == "__main__":
    graph, features, model = load_graph(), load("features"), network(DglLayers(), "sage")
    start = time.perf_counter()
    model.infer(graph, features).argmax(dim=1)
    print(time.perf_counter() - start)
