"""Each sampler draws what its definition says: against networkx, or by a chi-square test."""

from collections import Counter
from itertools import combinations, permutations

import networkx as nx
import numpy as np
import pytest
from graphs import from_edges, global_edges
from scipy.stats import chisquare

import graphmill as gm
from graphmill.samplers import (
    Bfs,
    Cluster,
    Hybrid,
    Labor,
    Neighbor,
    Neighborhood,
    RandomWalk,
    SaintEdge,
    SaintNode,
    SaintWalk,
    Share,
)
from graphmill.samplers.walks import breadth_first, frontier_walk, walk

KITE = nx.krackhardt_kite_graph()  # ten nodes, of degrees 1 to 6
ADJACENCY = nx.to_numpy_array(KITE)
DEGREES = ADJACENCY.sum(1)
STEP = ADJACENCY / DEGREES[:, None]


def stored(reference, **settings):
    return from_edges(len(reference), *zip(*reference.edges, strict=True), **settings)


def assert_follows(draws, chances):
    """`chances` are in proportion to the probability of each possible draw."""
    chances = chances if isinstance(chances, dict) else dict(enumerate(chances))
    possible, counts = {draw: chance for draw, chance in chances.items() if chance}, Counter(draws)
    assert set(counts) <= set(possible)
    expected = np.array(list(possible.values())) * counts.total() / sum(possible.values())
    assert chisquare([counts[draw] for draw in possible], expected).pvalue > 0.001


def picks(sampler, graph, seeds, keys=3000):
    return [next(global_edges(sampler.sample(graph, np.array(seeds), key))) for key in range(keys)]


def test_labor_is_uniform_for_one_node_and_shared_between_nodes():
    graph = from_edges(9, [*range(7), *range(7)], [7] * 7 + [8] * 7, directed=True, reverse=False)
    draws = picks(Labor(fanout=[3]), graph, [7, 8])
    assert_follows((tuple(sorted(draw[7])) for draw in draws), dict.fromkeys(combinations(range(7), 3), 1))
    assert all(set(draw[7]) == set(draw[8]) for draw in draws)


def test_labor_reads_fewer_nodes_than_neighbor():
    graph, seeds = stored(nx.gnp_random_graph(2000, 0.03, seed=0)), np.arange(200)
    labor, neighbor = (kind(fanout=[5]).sample(graph, seeds, 0).blocks[0] for kind in (Labor, Neighbor))
    assert labor.num_edges == neighbor.num_edges
    assert len(labor.sources.unique()) < 0.5 * len(neighbor.sources.unique())


def test_weighted_neighbours_are_drawn_one_by_one_in_proportion():
    weights = [1.0, 2.0, 0.0, 3.0, 6.0]
    graph = from_edges(6, range(5), [5] * 5, weights)
    pairs = Counter()
    for a, b in permutations(range(5), 2):
        pairs[min(a, b), max(a, b)] += weights[a] * weights[b] / (12 - weights[a])
    draws = picks(Neighbor(fanout=[2], weighted=True), graph, [5])
    assert_follows((tuple(sorted(draw[5])) for draw in draws), pairs)
    assert sorted(picks(Neighbor(fanout=[9], weighted=True), graph, [5], keys=1)[0][5]) == [0, 1, 3, 4]


@pytest.mark.parametrize(
    ("weights", "message"), [(None, "data.edges.weight"), ([-1.0], "holds -1.0"), (["a"], "holds 'a'")]
)
@pytest.mark.parametrize("kind", [Neighbor, RandomWalk, SaintWalk])
def test_unusable_weights_are_named_before_any_work(kind, weights, message):
    with pytest.raises(gm.InputError, match=message):
        kind(weighted=True).resolved(from_edges(2, [0], [1], weights), np.arange(2), 2)


@pytest.mark.parametrize("restart", [0, 0.3])
@pytest.mark.parametrize("weighted", [False, True])
def test_walks_follow_the_transition_matrix(restart, weighted):
    weights = [float((u + v) % 4) for u, v in KITE.edges]
    step = ADJACENCY * (np.add.outer(range(10), range(10)) % 4 if weighted else 1)
    step = (1 - restart) * step / step.sum(1, keepdims=True) + restart * np.eye(10)[5]
    visited = walk(stored(KITE, weights=weights), np.full(20_000, 5), 3, 1, restart, weighted)
    for length in (1, 2, 3):
        assert_follows(visited[length].tolist(), np.linalg.matrix_power(step, length)[5])


def test_a_walk_restarts_at_a_dead_end():
    assert walk(from_edges(2, [0], [1], directed=True, reverse=False), np.array([1]), 3, 0)[
        :, 0
    ].tolist() == [1, 0, 1, 0]


def test_hybrid_is_a_walk_with_its_neighbours():
    graph, outcomes = stored(KITE), Counter()
    for other in KITE[7]:
        outcomes[frozenset({7, other, *KITE[7], *KITE[other]})] += 1
    draws = (Hybrid(length=1).nodes(graph, np.array([7], np.int32), key).tolist() for key in range(1000))
    assert_follows(map(frozenset, draws), outcomes)


@pytest.mark.parametrize("depth", [1, 2, 4])
@pytest.mark.parametrize("directed", [False, True])
def test_levels_agree_with_networkx(depth, directed):
    reference = nx.gnm_random_graph(400, 900, seed=depth, directed=directed)
    graph, inward = (
        stored(reference, directed=directed, reverse=not directed),
        reference.reverse() if directed else reference,
    )
    for root in np.arange(0, 400, 40, dtype=np.int32)[:, None]:
        level = nx.single_source_shortest_path_length(inward, root[0], depth)
        for sampler in (Bfs(depth=depth), Neighborhood(hops=depth)):
            assert sorted(sampler.nodes(graph, root, 0)) == sorted(level)
        for size in (1, 5, 30):  # a cut ball keeps every earlier level whole
            ball = breadth_first(graph, root, depth, size, 0)
            assert [level[node] for node in ball] == sorted(level.values())[:size]


@pytest.mark.parametrize("sampler", [Bfs(depth=2, max_nodes=5), Neighborhood(hops=2, max_nodes=5)])
def test_the_last_level_is_cut_uniformly(sampler):
    graph = from_edges(8, [0, 0, 1, 1, 1, 2, 2, 2, 2], [1, 2, 3, 4, 5, 4, 5, 6, 7])  # 4 and 5 are met twice
    draws = (sorted(sampler.nodes(graph, np.zeros(1, np.int32), key)) for key in range(3000))
    assert_follows(map(tuple, draws), {(0, 1, 2, *pair): 1 for pair in combinations(range(3, 8), 2)})


def test_a_hubs_neighbours_have_even_chances():
    graph = from_edges(30_001, np.zeros(30_000, int), np.arange(1, 30_001))
    draws = np.concatenate(
        [breadth_first(graph, np.zeros(1, np.int32), 1, 11, key)[1:] for key in range(500)]
    )
    assert_follows(((draws - 1) // 1000).tolist(), np.ones(30))
    assert_follows((draws % 30).tolist(), np.ones(30))


def test_saint_node_follows_the_columns_of_the_normalised_adjacency():
    assert_follows(SaintNode()._draw(stored(KITE), 20_000, 0).tolist(), (STEP**2).sum(0))


def test_saint_edge_favours_edges_between_low_degrees():
    ends = np.sort(SaintEdge()._draw(stored(KITE), 40_000, 0).reshape(2, -1), axis=0)
    assert_follows(
        map(tuple, ends.T.tolist()), {(u, v): 1 / DEGREES[u] + 1 / DEGREES[v] for u, v in KITE.edges}
    )


def test_saint_walk_starts_anywhere():
    visited = SaintWalk(length=2)._draw(stored(KITE), 60_000, 0).reshape(3, -1)
    for length, nodes in enumerate(visited):
        assert_follows(nodes.tolist(), np.linalg.matrix_power(STEP, length).sum(0))


def test_the_frontier_moves_a_walker_by_its_degree():
    graph, outcomes = stored(KITE), Counter()
    for mover, stayer in permutations([3, 8]):
        for first in KITE[mover]:  # each edge that leaves the frontier is as likely as any other
            for second in [*KITE[first], *KITE[stayer]]:
                outcomes[first, second] += 1 / (DEGREES[first] + DEGREES[stayer])
    roots = np.array([3, 8], np.int32)
    draws = (frontier_walk(graph.offsets, graph.neighbours, roots, 2, key).tolist() for key in range(10_000))
    assert_follows(map(tuple, draws), outcomes)


def test_clusters_are_paired_uniformly_with_the_edges_between_them_restored():
    reference, seeds = nx.ring_of_cliques(4, 10), np.arange(40)
    graph = stored(reference)
    sampler = Cluster(clusters=4, clusters_per_batch=2).resolved(graph, seeds, 1)
    steps = [next(sampler.schedule(graph, seeds, key, share=Share(), first_step=0)) for key in range(600)]
    assert_follows(
        (tuple(np.unique(step.seeds // 10)) for step in steps), dict.fromkeys(combinations(range(4), 2), 1)
    )
    for step in steps[:10]:
        edges = sampler.sample(graph, step.seeds, step.key).blocks[0].num_edges
        assert edges == 2 * reference.subgraph(step.seeds).number_of_edges()
