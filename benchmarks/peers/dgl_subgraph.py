"""Steps on subgraphs from DGL's samplers, called directly. They estimate no normalisers."""

import pickle
import tempfile
from collections.abc import Iterator
from itertools import count

import dgl
import torch
from dgl.dataloading import ClusterGCNSampler, SAINTSampler, ShaDowKHopSampler

from benchmarks import workload
from benchmarks.peers.dgl_library import DglLayers
from benchmarks.peers.dgl_loading import load_graph
from benchmarks.peers.harness import load, sampler_type, time_steps

SAINT_BUDGETS = {
    "node": workload.SUBGRAPH_NODES,
    "edge": workload.SUBGRAPH_NODES // 2,
    "walk": (workload.SUBGRAPH_NODES // (workload.WALK_LENGTH + 1), workload.WALK_LENGTH),
}


def subgraphs(graph: dgl.DGLGraph, kind: str) -> Iterator[dgl.DGLGraph]:
    if kind == "neighborhood":
        sampler, seeds = ShaDowKHopSampler(workload.SUBGRAPH_FANOUT), load("seeds")
        batches = seeds[torch.randperm(len(seeds))].split(workload.BATCH_SIZE)
        return (sampler.sample(graph, batch)[2] for batch in batches)
    if kind == "cluster":  # of the planted communities, in place of minutes of METIS
        members = load("communities").sort().values
        with tempfile.NamedTemporaryFile(buffering=0) as cache:
            pickle.dump((torch.arange(len(members) + 1) * members.shape[1], members.flatten()), cache)
            sampler = ClusterGCNSampler(graph, len(members), cache.name)
        batches = torch.randperm(len(members)).split(workload.CLUSTERS_PER_BATCH)
        return (sampler.sample(graph, batch) for batch in batches)
    mode = kind.removeprefix("saint_")
    sampler = SAINTSampler(mode, SAINT_BUDGETS[mode])
    return (sampler.sample(graph, None) for _ in count())


if __name__ == "__main__":
    time_steps(
        subgraphs(load_graph(), sampler_type()),
        DglLayers(),
        lambda subgraph: ([subgraph] * workload.LAYERS, subgraph.ndata[dgl.NID], subgraph.ndata[dgl.NID]),
    )
