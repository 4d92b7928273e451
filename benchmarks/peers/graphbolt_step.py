"""Mini-batch steps with DGL's GraphBolt pipeline, on 32-bit ids."""

from dgl import graphbolt

from benchmarks.peers.dgl_model import build
from benchmarks.peers.harness import load, time_steps
from benchmarks.workload import BATCH_SIZE, FANOUT

if __name__ == "__main__":
    graph = graphbolt.fused_csc_sampling_graph(load("offsets").int(), load("neighbors"))
    seeds = graphbolt.ItemSet(load("seeds").int(), names="seeds")
    pipeline = graphbolt.ItemSampler(seeds, BATCH_SIZE, shuffle=True)
    pipeline = pipeline.sample_neighbor(graph, FANOUT[::-1])  # the outermost hop first
    time_steps(
        graphbolt.DataLoader(pipeline), build, lambda batch: (batch.blocks, batch.input_nodes, batch.seeds)
    )
