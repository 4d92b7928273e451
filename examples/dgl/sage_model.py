"""A model written for DGL's blocks. It knows nothing of graphmill."""

import dgl.nn
from torch import nn


class Sage(nn.Module):
    def __init__(self, in_size, hidden_size, out_size):
        super().__init__()
        self.first = dgl.nn.SAGEConv(in_size, hidden_size, "mean")
        self.second = dgl.nn.SAGEConv(hidden_size, out_size, "gcn")
        self.between = nn.Sequential(nn.BatchNorm1d(hidden_size), nn.ReLU(), nn.Dropout(0.5))

    def forward(self, blocks, x):
        return self.second(blocks[1], self.between(self.first(blocks[0], x)))
