"""Reweighted subgraphs stand for the whole graph."""

import networkx as nx
import numpy as np
import pytest
import torch
from dense import adjacency, mean, whole_graph
from graphs import from_edges

from graphmill.samplers import Cluster, SaintEdge, SaintFrontier, SaintNode, SaintWalk, Share
from graphmill.trainer import ops

REFERENCE = nx.barabasi_albert_graph(60, 2, seed=0)
SEEDS = np.arange(0, 60, 2)


def stored(edges=REFERENCE.edges):
    return from_edges(60, *zip(*edges, strict=True))


@pytest.mark.parametrize(
    ("kind", "anchors", "workers"),
    [(SaintNode, 0, 1), (SaintEdge, 0, 1), (SaintWalk, 0, 1), (SaintFrontier, 0, 1), (SaintWalk, 2, 2)],
)
def test_aggregation_and_loss_converge_to_the_whole_graphs(kind, anchors, workers):
    graph = stored()
    sampler = kind(size=40, anchors=anchors, coverage=2000, batch_size=1).resolved(graph, SEEDS, 1)
    x = torch.tensor([[float(degree)] for _, degree in REFERENCE.degree])  # so that a bias to hubs shows
    batches = [
        batch
        for key in range(60)
        for rank in range(workers)
        for batch in sampler.epoch(graph, SEEDS, key, share=Share(rank, workers))
    ]
    seeds = torch.cat([batch.seeds for batch in batches]).long()
    expected = mean(x.double(), whole_graph(graph))[SEEDS, 0]

    def error(aggregate):
        out = torch.cat([aggregate(x, batch.blocks[0])[batch.seed_rows, 0] for batch in batches])
        return ((seeds.bincount(out) / seeds.bincount())[SEEDS] / expected - 1).abs().mean()

    assert error(ops.aggregate) < 0.04
    assert error(lambda x, block: mean(x.double(), block)) > 0.08  # without the normalisers

    loss_weights = seeds.bincount(torch.cat([batch.loss_weight for batch in batches]))[SEEDS]
    loss_weights *= workers / len(batches)
    assert float(loss_weights @ x[SEEDS, 0]) == pytest.approx(float(x[SEEDS].mean()), rel=0.02)
    assert (loss_weights * len(SEEDS) - 1).abs().mean() < 0.05


def test_what_was_never_drawn_has_a_finite_weight():
    graph = from_edges(5000, np.arange(4999), np.arange(1, 5000))
    for weights in SaintEdge(size=2, coverage=0.01).normalisers(graph, SEEDS):
        assert np.isfinite(weights).all()
        assert (weights > 0).all()


def test_normalisers_are_cached_by_content(monkeypatch):
    sampler = SaintWalk(size=20)
    first, fewer_edges = (
        sampler.normalisers(g, SEEDS) for g in (stored(), stored(list(REFERENCE.edges)[1:]))
    )
    assert not np.array_equal(first.node, fewer_edges.node)
    assert not np.array_equal(first.node, SaintWalk(size=21).normalisers(stored(), SEEDS).node)
    monkeypatch.delattr(SaintWalk, "_draw")
    assert np.array_equal(first.edge, sampler.normalisers(stored(), SEEDS).edge)


def test_diagonal_enhancement_is_the_papers_formula():
    graph, seeds = stored(), np.arange(60)
    block = Cluster(clusters=1, diagonal=0.5).resolved(graph, seeds, 1).sample(graph, seeds, 0).blocks[0]
    looped = adjacency(whole_graph(graph)) + torch.eye(60)
    normalised = looped / looped.sum(1, keepdim=True)
    torch.testing.assert_close(adjacency(block, block.weights), normalised + 0.5 * normalised.diag().diag())
