from collections import Counter
from itertools import combinations

import numpy as np
import pytest
from graphs import communities, from_edges, global_edges, imported
from scipy.stats import chisquare

import graphmill as gm
from graphmill.samplers import Full, Neighbor, Share, kernels


@pytest.mark.parametrize("fanout", [[1], [3, 2], [4, -1, 2], [1000]])
@pytest.mark.parametrize("directed", [False, True])
def test_each_node_gets_its_fanout_of_distinct_true_neighbours(fanout, directed):
    graph = imported(communities(3000, degree=3), directed=directed, reverse=not directed)
    seeds = np.random.default_rng(0).integers(3000, size=40)
    layers = list(global_edges(Neighbor(fanout=fanout).sample(graph, seeds, key=1)))
    assert set(layers[-1]) == set(seeds)
    for layer, count in zip(layers, reversed(fanout), strict=True):
        for node, sources in layer.items():
            true = set(graph.neighbours[graph.offsets[node] : graph.offsets[node + 1]])
            assert set(sources) <= true
            assert len(set(sources)) == len(sources) == (len(true) if count < 0 else min(count, len(true)))


def test_every_subset_is_equally_likely_and_nodes_are_independent():
    graph = from_edges(9, [*range(7), *range(7)], [7] * 7 + [8] * 7, directed=True, reverse=False)
    draws = [
        next(global_edges(Neighbor(fanout=[3]).sample(graph, np.array([7, 8]), key))) for key in range(4000)
    ]
    subsets = Counter(tuple(sorted(draw[7])) for draw in draws)
    assert chisquare([subsets[subset] for subset in combinations(range(7), 3)]).pvalue > 0.001
    overlaps = np.bincount([len(set(draw[7]) & set(draw[8])) for draw in draws])
    assert chisquare(overlaps, 4000 * np.array([4, 18, 12, 1]) / 35).pvalue > 0.001  # hypergeometric


def test_repeated_seeds_share_a_row():
    batch = Neighbor(fanout=[2]).sample(imported(communities()), np.array([5, 9, 5, 2, 9]), key=0)
    assert batch.blocks[0].selves.tolist() == [5, 9, 2]
    assert batch.seed_rows.tolist() == [0, 1, 0, 2, 1]


@pytest.mark.parametrize(("seeds", "workers"), [(4097, 4), (2, 3)])
def test_workers_take_equally_many_steps_and_each_seed_counts_once(seeds, workers):
    graph, sampler = imported(communities(4200)), Neighbor(fanout=[2, 2])
    epochs = [
        list(sampler.epoch(graph, np.arange(seeds), 7, share=Share(rank, workers))) for rank in range(workers)
    ]
    assert sorted(seed for epoch in epochs for batch in epoch for seed in batch.seeds.tolist()) == list(
        range(seeds)
    )
    for step in zip(*epochs, strict=True):
        assert sum(len(batch.seeds) * batch.loss_weight for batch in step) == pytest.approx(1)


def test_seeds_outside_the_graph_are_refused():
    with pytest.raises(gm.InputError, match="node numbers below 600"):
        Neighbor(fanout=[2]).sample(imported(communities()), np.array([600]), key=0)


@pytest.mark.parametrize("bound", [500, 2**31 - 1])
def test_relabelling_keeps_the_order_of_first_appearance(bound):
    rng = np.random.default_rng(0)
    nodes = rng.choice(rng.integers(bound, size=300), 2000).astype(np.int32)
    distinct, places = kernels.relabel(nodes, bound)
    assert distinct.tolist() == list(dict.fromkeys(nodes.tolist()))
    assert np.array_equal(distinct[places], nodes)


def test_positions_beyond_32_bits():
    offsets = np.array([2**33, 2**33 + 2**31 + 5])
    _, positions = kernels.pick(offsets, np.zeros(1, np.int32), 500, key=3)
    assert len(set(positions)) == 500
    assert offsets[0] <= positions.min() < offsets[0] + 2**27
    assert offsets[1] > positions.max() > offsets[1] - 2**27


def test_a_full_batch_is_reused_only_for_the_same_graph_seeds_and_depth():
    graph, seeds = imported(communities()), np.arange(20)
    first = Full(layers=2).sample(graph, seeds, key=0)
    assert Full(layers=2).sample(graph, seeds.copy(), key=1) is first
    for other, some, layers in [
        (graph.without(seeds[:5]), seeds, 2),
        (graph, seeds + 1, 2),
        (graph, seeds + 1, 1),
    ]:
        expected = Neighbor(fanout=[-1] * layers).sample(other, some, key=0)
        assert list(global_edges(Full(layers=layers).sample(other, some, key=0))) == list(
            global_edges(expected)
        )
