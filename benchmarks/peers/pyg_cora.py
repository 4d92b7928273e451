"""What a PyG user runs on Cora: full-batch GraphSAGE with early stopping. It prints the test accuracy."""

import torch
from torch_geometric.nn import GraphSAGE

from benchmarks.peers.harness import load

EPOCHS, PATIENCE = 300, 50

if __name__ == "__main__":
    x, y, edges, split = map(load, ["features", "labels", "edges", "split"])
    torch.manual_seed(0)
    model = GraphSAGE(x.shape[1], 128, 2, int(y.max()) + 1, dropout=0.5)
    optimizer, scores = torch.optim.Adam(model.parameters(), 0.005, weight_decay=5e-4), []
    best = 0
    while len(scores) < EPOCHS and len(scores) - best <= PATIENCE:
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model.train()(x, edges)[split == 0], y[split == 0]).backward()
        optimizer.step()
        with torch.no_grad():
            is_right = (model.eval()(x, edges).argmax(1) == y).float()
        scores.append([is_right[split == part].mean().item() for part in (1, 2)])
        best = len(scores) - 1 if scores[-1][0] > scores[best][0] else best
    print(scores[best][1])
