"""Link prediction steps with PyG's LinkNeighborLoader. It leaves the step's edges in, which is less work."""

from typing import Any

from torch_geometric.data import Data
from torch_geometric.loader import LinkNeighborLoader

from benchmarks.peers.link_harness import time_link_steps, training_edges
from benchmarks.peers.pyg_library import PygLayers
from benchmarks.peers.pyg_step import load_graph, trimmed
from benchmarks.workload import BATCH_SIZE, LINK_FANOUT


def unpack(batch: Data) -> tuple[Any, ...]:
    return (
        trimmed(batch),
        batch.n_id,
        (batch.src_index, batch.dst_pos_index),
        (batch.src_index, batch.dst_neg_index),
    )


if __name__ == "__main__":
    options = {"neg_sampling": "triplet", "batch_size": BATCH_SIZE, "shuffle": True}
    loader = LinkNeighborLoader(load_graph(), LINK_FANOUT, training_edges()[1], **options)
    time_link_steps(loader, PygLayers(), unpack)
