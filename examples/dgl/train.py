"""A DGL training loop in which only the loading is graphmill's: python train.py GRAPH"""

import sys

import torch
from torch.nn import functional

import graphmill as gm

gm.import_dgl()  # before anything else imports DGL

from sage_model import Sage  # noqa: E402

graph, sampler = gm.open_graph(sys.argv[1]), gm.samplers.Neighbor(fanout=[10, 10], batch_size=256)
train, test = (gm.Loader(graph, sampler, split=split) for split in ("train", "test"))

torch.manual_seed(0)
model = Sage(train.num_features, 64, len(train.classes))
optimizer = torch.optim.Adam(model.parameters(), lr=0.01, weight_decay=5e-4)
for _ in range(20):
    for batch in train:
        blocks = batch.to_dgl()
        x, y = blocks[0].srcdata["feat"], blocks[-1].dstdata["label"]
        loss = functional.cross_entropy(model(blocks, x), y)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

model.eval()
with torch.no_grad():
    hits = torch.cat([model(batch.to_dgl(), batch.x).argmax(1) == batch.y for batch in test])
print(f"test accuracy {hits.float().mean():.3f}")
