"""Mini-batch steps with PyG's NeighborLoader on pyg-lib, with sparse adjacency and trimmed layers."""

from itertools import accumulate, pairwise

from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.loader import NeighborLoader
from torch_sparse import SparseTensor

from benchmarks.peers.harness import load, time_steps
from benchmarks.peers.pyg_library import PygLayers
from benchmarks.workload import BATCH_SIZE, FANOUT


def adjacency(offsets: Tensor, neighbors: Tensor, sources: int) -> SparseTensor:
    sizes = (len(offsets) - 1, sources)
    return SparseTensor(rowptr=offsets, col=neighbors, sparse_sizes=sizes, is_sorted=True, trust_data=True)


def trimmed(batch: Data) -> list[SparseTensor]:
    """Cut PyG's one subgraph into a block per layer, so that no layer computes rows that go unread."""
    offsets, neighbors, _ = batch.adj_t.csr()
    reached = list(accumulate(batch.num_sampled_nodes))  # nodes are ordered by hop
    blocks = [
        adjacency(offsets[: targets + 1], neighbors[: offsets[targets]], sources)
        for targets, sources in pairwise(reached)
    ]
    return blocks[::-1]


def unpack(batch: Data) -> tuple[list[SparseTensor], Tensor, Tensor]:
    return trimmed(batch), batch.n_id, batch.n_id[: batch.batch_size]


def load_graph() -> Data:
    offsets = load("offsets")
    count = len(offsets) - 1
    return Data(adj_t=adjacency(offsets, load("neighbors").long(), count), num_nodes=count)


if __name__ == "__main__":
    loader = NeighborLoader(
        load_graph(), FANOUT, input_nodes=load("seeds"), batch_size=BATCH_SIZE, shuffle=True
    )
    time_steps(loader, PygLayers(), unpack)
