"""Mini-batch steps with DGL's GraphBolt pipeline, on 32-bit ids."""

from dgl import graphbolt

from benchmarks.peers.dgl_library import DglLayers
from benchmarks.peers.harness import load, sampler_type, time_steps
from benchmarks.workload import BATCH_SIZE, FANOUT

if __name__ == "__main__":
    graph = graphbolt.fused_csc_sampling_graph(load("offsets").int(), load("neighbors"))
    seeds = graphbolt.ItemSet(load("seeds").int(), names="seeds")
    pipeline = graphbolt.ItemSampler(seeds, BATCH_SIZE, shuffle=True)
    sample = {"neighbor": pipeline.sample_neighbor, "labor": pipeline.sample_layer_neighbor}[sampler_type()]
    pipeline = sample(graph, FANOUT[::-1])  # the outermost hop first
    time_steps(
        graphbolt.DataLoader(pipeline),
        DglLayers(),
        lambda batch: (batch.blocks, batch.input_nodes, batch.seeds),
    )
