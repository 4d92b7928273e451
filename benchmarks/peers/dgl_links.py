"""Link prediction steps with DGL's edge sampler, which takes each step's edges and their reverses out."""

from dgl.dataloading import DataLoader, NeighborSampler, as_edge_prediction_sampler, negative_sampler

from benchmarks.peers.dgl_library import DglLayers
from benchmarks.peers.dgl_loading import load_graph
from benchmarks.peers.harness import load
from benchmarks.peers.link_harness import time_link_steps, training_edges
from benchmarks.workload import BATCH_SIZE, LINK_FANOUT

if __name__ == "__main__":
    sampler = as_edge_prediction_sampler(
        NeighborSampler(LINK_FANOUT[::-1]),
        exclude="reverse_id",
        reverse_eids=load("neighbors").argsort(stable=True),  # the lists are symmetric and sorted
        negative_sampler=negative_sampler.Uniform(1),
    )
    loader = DataLoader(load_graph(), training_edges()[0], sampler, batch_size=BATCH_SIZE, shuffle=True)
    time_link_steps(loader, DglLayers(), lambda b: (b[3], b[0], b[1].edges(), b[2].edges()))
