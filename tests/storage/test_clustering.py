import math
import time

import numpy as np
import pytest

from graphmill.common import threads
from graphmill.common.errors import InputError
from graphmill.storage.clustering import cluster, multilevel, quality

both_methods = pytest.mark.parametrize("method", ["fast", "metis"])


def csc(nodes, sources, targets, symmetric=False):
    sources, targets = np.asarray(sources, np.int32), np.asarray(targets, np.int32)
    if symmetric:
        sources, targets = np.r_[sources, targets], np.r_[targets, sources]
    offsets = np.r_[0, np.bincount(targets, minlength=nodes).cumsum()]
    return offsets, sources[np.argsort(targets, kind="stable")]


def communities(count=20, size=200, degree=8, symmetric=True):
    """Return a graph with a tenth of its edges drawn at random, and each node's community."""
    rng = np.random.default_rng(0)
    nodes, edges = count * size, count * size * degree
    node_at = rng.permutation(nodes)
    sources = rng.integers(nodes, size=edges)
    near = sources // size * size + rng.integers(size, size=edges)
    targets = np.where(rng.random(edges) < 0.9, near, rng.integers(nodes, size=edges))
    return csc(nodes, node_at[sources], node_at[targets], symmetric), np.argsort(node_at) // size


def assert_even(part, nodes, parts):
    assert part.dtype == np.int32
    assert part.shape == (nodes,)
    sizes, even = np.bincount(part), nodes / parts
    assert len(sizes) == min(parts, nodes)
    assert (sizes >= min(0.95 * even, math.floor(even))).all()
    assert (sizes <= max(1.05 * even, math.ceil(even))).all()


AWKWARD = {
    "no nodes": (0, [], []),
    "one node": (1, [0], [0]),
    "no edges": (100, [], []),
    "only self-loops": (100, range(100), range(100)),
    "one edge many times": (100, [3] * 50, [7] * 50),
    "mostly isolated": (300, range(10), range(1, 11)),
    "star": (300, [0] * 299, range(1, 300)),
    "path": (300, range(299), range(1, 300)),
    "clique": (40, np.arange(1600) // 40, np.arange(1600) % 40),
}


@both_methods
@pytest.mark.parametrize("symmetric", [False, True])
@pytest.mark.parametrize("shape", AWKWARD)
def test_awkward_graphs_split_evenly_and_silently(shape, symmetric, method, capfd):
    nodes, sources, targets = AWKWARD[shape]
    graph = csc(nodes, sources, targets, symmetric)
    for parts in (1, 2, 7, 30, 99, 299, 1000):
        assert_even(cluster(*graph, parts, symmetric=symmetric, method=method), nodes, parts)
    assert capfd.readouterr() == ("", "")


def test_a_large_star_takes_linear_time():
    def seconds(nodes):
        graph = csc(nodes, np.zeros(nodes - 1), np.arange(1, nodes))
        start = time.process_time()
        assert_even(cluster(*graph, 3, symmetric=False), nodes, 3)
        return time.process_time() - start

    seconds(1000)  # compiles
    assert seconds(300_000) < 5


@both_methods
def test_random_multigraphs_split_evenly(method):
    rng = np.random.default_rng(1)
    for seed in range(100):
        nodes = int(rng.integers(2, 400))
        parts = int(rng.integers(2, nodes + 1) if seed % 2 else rng.integers(2, 12))
        ends = nodes * rng.random((2, rng.integers(5 * nodes))) ** 3
        part = cluster(*csc(nodes, *ends), parts, symmetric=False, method=method, seed=seed)
        assert_even(part, nodes, parts)


@both_methods
@pytest.mark.parametrize("symmetric", [False, True])
def test_finds_planted_communities(symmetric, method):
    graph, planted = communities(symmetric=symmetric)
    part = cluster(*graph, 20, symmetric=symmetric, method=method)
    assert quality(*graph, part).cut < 1.15 * quality(*graph, planted).cut


@pytest.mark.parametrize("parts", [3, 8, 50])
def test_cut_is_near_that_of_metis(parts):
    graph, _ = communities()
    fast, metis = (cluster(*graph, parts, symmetric=True, method=method) for method in ("fast", "metis"))
    assert quality(*graph, fast).cut < 1.15 * quality(*graph, metis).cut


@both_methods
def test_repeated_edges_weigh_more(method):
    ring = np.arange(8)
    sources = np.repeat(ring, np.where(np.isin(ring, [1, 5]), 1, 10))
    graph = csc(8, sources, (sources + 1) % 8)
    assert quality(*graph, cluster(*graph, 2, symmetric=False, method=method)).cut == 2 / len(sources)


@both_methods
def test_the_seed_decides_the_result(method):
    graph, _ = communities()
    first, again, other = (cluster(*graph, 7, symmetric=True, method=method, seed=seed) for seed in (0, 0, 1))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


def test_any_thread_count_gives_the_same_good_result(monkeypatch):
    monkeypatch.setattr(multilevel, "_PARALLEL_EDGES", 0)
    monkeypatch.setattr(threads, "_WORK_PER_SLICE", 1000)
    graph, planted = communities(count=60)
    results = []
    for count in ("1", "4"):
        monkeypatch.setenv("OMP_NUM_THREADS", count)
        results.append(cluster(*graph, 60, symmetric=True))
    assert np.array_equal(*results)
    assert_even(results[0], len(planted), 60)
    assert quality(*graph, results[0]).cut < 1.15 * quality(*graph, planted).cut


@both_methods
def test_reads_mapped_files(method, tmp_path):
    graph, _ = communities()
    paths = tmp_path / "offsets.npy", tmp_path / "neighbours.npy"
    for path, array in zip(paths, graph, strict=True):
        np.save(path, array)
    mapped = [np.load(path, mmap_mode="r") for path in paths]
    part = cluster(*mapped, 5, symmetric=True, method=method)
    assert np.array_equal(part, cluster(*graph, 5, symmetric=True, method=method))
    assert quality(*mapped, part) == quality(*graph, part)


def test_quality():
    assert quality(*csc(4, [0, 1, 2, 3], [1, 2, 3, 3]), np.int32([0, 0, 0, 1])) == (0.25, 1.5)
    assert quality(*csc(2, [], []), np.int32([0, 1])) == (0, 1)
    assert quality(*csc(0, [], []), np.int32([])) == (0, 1)


def test_bad_arguments_are_named():
    graph = csc(3, [0], [1])
    with pytest.raises(InputError, match="into 0 parts"):
        cluster(*graph, 0, symmetric=False)
    with pytest.raises(InputError, match="Did you mean 'metis'"):
        cluster(*graph, 2, symmetric=False, method="metsi")
