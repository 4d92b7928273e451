"""Link prediction steps with GraphBolt, which takes each step's edges and their reverses out."""

from functools import partial
from typing import Any

from dgl import graphbolt as gb

from benchmarks.peers.dgl_library import DglLayers
from benchmarks.peers.harness import load
from benchmarks.peers.link_harness import time_link_steps, training_edges
from benchmarks.workload import BATCH_SIZE, LINK_FANOUT


def unpack(batch: gb.MiniBatch) -> tuple[Any, ...]:
    is_true = batch.labels > 0
    return (
        batch.blocks,
        batch.input_nodes,
        batch.compacted_seeds[is_true].T,
        batch.compacted_seeds[~is_true].T,
    )


if __name__ == "__main__":
    graph = gb.fused_csc_sampling_graph(load("offsets").int(), load("neighbors"))
    edges = gb.ItemSet(training_edges()[1].T.int().contiguous(), names="seeds")
    pipe = gb.ItemSampler(edges, BATCH_SIZE, shuffle=True).sample_uniform_negative(graph, 1)
    pipe = pipe.sample_neighbor(graph, LINK_FANOUT[::-1])
    pipe = pipe.transform(partial(gb.exclude_seed_edges, include_reverse_edges=True))
    time_link_steps(gb.DataLoader(pipe), DglLayers(), unpack)
