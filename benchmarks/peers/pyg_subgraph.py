"""Steps on PyG's subgraphs. For GraphSAINT these are its samplers' calls, less edge ids and normalisers."""

from collections.abc import Iterator
from itertools import count

import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.loader import ClusterData, ClusterLoader, NeighborLoader
from torch_sparse import SparseTensor

from benchmarks import workload
from benchmarks.peers.harness import load, sampler_type, time_steps
from benchmarks.peers.pyg_library import PygLayers
from benchmarks.peers.pyg_step import load_graph

Subgraphs = Iterator[tuple[SparseTensor, Tensor]]


class PlantedClusters(ClusterData):
    """The planted communities, in place of minutes of METIS."""

    def _metis(self, edge_index: Tensor, num_nodes: int) -> Tensor:
        return load("communities").flatten().argsort() // workload.COMMUNITY_SIZE


def clusters(graph: Data) -> Subgraphs:
    nodes = graph.num_nodes
    data = Data(
        edge_index=torch.stack(graph.pop("adj_t").coo()[:2]), n_id=torch.arange(nodes), num_nodes=nodes
    )
    parts = PlantedClusters(data, nodes // workload.COMMUNITY_SIZE, log=False)
    for batch in ClusterLoader(parts, batch_size=workload.CLUSTERS_PER_BATCH, shuffle=True):
        sizes = (batch.num_nodes, batch.num_nodes)
        yield SparseTensor.from_edge_index(batch.edge_index, None, sizes, True, True), batch.n_id


def neighbourhoods(graph: Data) -> Subgraphs:
    options = {"input_nodes": load("seeds"), "batch_size": workload.BATCH_SIZE, "shuffle": True}
    for batch in NeighborLoader(graph, workload.SUBGRAPH_FANOUT, subgraph_type="induced", **options):
        yield batch.adj_t, batch.n_id


def saint(graph: Data) -> Subgraphs:
    adjacency, size, length = graph.adj_t, workload.SUBGRAPH_NODES, workload.WALK_LENGTH
    for _ in count():
        if sampler_type() == "saint_node":
            drawn = adjacency.storage.row()[torch.randint(adjacency.nnz(), (size,))]
        else:
            drawn = adjacency.random_walk(torch.randint(graph.num_nodes, (size // (length + 1),)), length)
        nodes = drawn.unique()
        yield adjacency.saint_subgraph(nodes)[0], nodes


if __name__ == "__main__":
    subgraphs = {"cluster": clusters, "neighborhood": neighbourhoods}.get(sampler_type(), saint)
    time_steps(
        subgraphs(load_graph()), PygLayers(), lambda batch: ([batch[0]] * workload.LAYERS, batch[1], batch[1])
    )
