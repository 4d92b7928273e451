"""Graph classification with PyG's DataLoader, over a list of graphs in memory."""

import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader
from torch_geometric.nn import GINConv, global_add_pool

from benchmarks.molecules import BATCH_SIZE, molecules
from benchmarks.peers.graph_harness import Gin, time_epochs


def run(batch: Data) -> tuple[Tensor, Tensor]:
    def pool(x: Tensor) -> Tensor:
        return global_add_pool(x, batch.batch, batch.num_graphs)

    return model(batch.x, lambda conv, x: conv(x, batch.edge_index), pool), batch.y


if __name__ == "__main__":
    graphs = [
        Data(
            torch.tensor(x),
            torch.cat([ends := torch.tensor(edges), ends.flip(0)], 1),
            y=torch.tensor([label]),
        )
        for x, edges, label in molecules()
    ]
    model = Gin(GINConv)
    time_epochs(model, DataLoader(graphs, BATCH_SIZE, shuffle=True), run)
