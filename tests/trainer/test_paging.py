import torch
from graphs import communities, train, weights

import graphmill as gm
from graphmill.trainer.sites import paged


def test_features_beyond_memory_give_the_same_model(monkeypatch):
    settings = {"sampler": {"batch_size": 100}, "train": {"epochs": 2}}
    roomy = train(communities(width=1500), **settings)
    expected, reads, page_in = gm.load_model(roomy.model).predict(), [], paged._page_in
    monkeypatch.setattr("graphmill.common.memory.memory_limit", lambda: 2**20)
    monkeypatch.setattr(paged, "_page_in", lambda *arguments: reads.append(page_in(*arguments)))
    tight = train(communities(width=1500), **settings)
    assert len(reads) > sum(epoch["steps"] for epoch in tight.epochs)
    torch.testing.assert_close(weights(tight), weights(roomy), atol=0, rtol=0)
    assert gm.load_model(tight.model).predict().equals(expected)
