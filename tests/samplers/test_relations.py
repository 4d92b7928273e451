from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
from graphs import imported, shop
from scipy.stats import chisquare

import graphmill as gm
from graphmill.samplers import SAMPLERS, Cluster, Labor, Neighbor


def ends(batch):
    """Yield each block, with its edges' source and destination nodes."""
    found = []
    batch.map_blocks(lambda block, dst, src: found.append((block, src, dst.repeat(block.counts))) or block)
    return found


@pytest.mark.parametrize(
    "sampler",
    [kind() for kind in SAMPLERS] + [Neighbor(weighted=True), Cluster(diagonal=1)],
    ids=lambda s: s.type,
)
def test_every_sampler_says_which_relation_each_edge_has(sampler):
    graph, seeds = imported(shop()).focus("user"), np.arange(0, 90, 4)
    batch = next(sampler.resolved(graph, seeds, 2).epoch(graph, seeds, key=1))
    for block, src, dst in ends(batch):
        real = block.positions >= 0
        assert real.any() and (block.flows.numpy()[~real] == -1).all()
        for u, v, flow, row in zip(
            src[real], dst[real], block.flows[real], graph.topology.rows[block.positions[real]], strict=True
        ):
            edges = graph.flows[flow].edges
            stored = tuple(end[row - edges.start] for end in edges.ends)
            ways = (
                [(v, u)]
                if graph.flows[flow].is_reversed
                else [(u, v)] + [(v, u)] * (not edges.relation.directed)
            )
            assert stored in ways


@pytest.mark.parametrize("kind", [Neighbor, Labor])
def test_each_relation_has_its_own_fanout_and_weights_undo_it(kind):
    graph = imported(shop()).focus("user")
    sampler = kind(fanout=[3], relation_fanout={"buys": [1], "follows": [-1]})
    block = sampler.sample(graph, np.arange(90), key=0).blocks[0]
    most = {"rev_buys": 1, "follows": 99, "rev_views": 3}
    for node in range(90):
        every = Counter(graph.topology.flow_numbers[graph.offsets[node] : graph.offsets[node + 1]].tolist())
        own = slice(*block.offsets[node : node + 2])
        assert len(set(block.positions[own])) == len(block.positions[own])
        assert Counter(block.flows[own].tolist()) == {
            f: min(n, most[graph.flows[f].name]) for f, n in every.items()
        }
        for flow, count in every.items():
            assert block.weights[own][block.flows[own] == flow].sum() == pytest.approx(count / every.total())


def test_a_fanout_for_no_relation_is_refused():
    with pytest.raises(gm.InputError, match="Did you mean 'buys'"):
        Neighbor(fanout={"buy": [5]}).resolved(imported(shop()), np.arange(3), 1)


@pytest.mark.parametrize("pick", ["uniform", "recent"])
@pytest.mark.parametrize("fanout", [2, -1])
def test_at_every_hop_a_seed_sees_its_own_past_and_nothing_later(pick, fanout):
    graph = imported(shop(timed=True)).focus("user")
    topology, rng = graph.topology, np.random.default_rng(0)
    seeds, times = rng.integers(20, size=30), rng.integers(-1, 55, size=30).astype(float)
    batch = Neighbor(fanout=[fanout] * 3, pick=pick).sample_at(graph, seeds, times, key=0)
    nodes = batch.blocks[0].selves.numpy()
    assert np.array_equal(nodes[batch.seed_rows], seeds)
    for row, time in zip(batch.seed_rows.tolist(), times, strict=True):
        rows = {row}
        for block in reversed(batch.blocks):
            for own in list(rows):
                edges, wanted = slice(*block.offsets[own : own + 2]), []
                for slot in topology.segments_of(nodes[own : own + 1]):
                    past = sorted(
                        t for t in topology.times[slice(*topology.segments[slot : slot + 2])] if t <= time
                    )
                    wanted += past if fanout == -1 else past[-fanout:]
                seen = topology.times[block.positions[edges]]
                assert len(seen) == len(wanted) and (seen <= time).all()
                assert pick == "uniform" or sorted(seen) == sorted(wanted)
                rows |= set(block.sources[edges].tolist())


def test_the_past_is_sampled_uniformly():
    edges = pa.table({"src": np.arange(1, 21), "dst": np.zeros(20, int), "t": np.arange(20)[::-1]})
    graph = imported({"nodes": pa.table({"id": np.arange(21)}), "edges": {"table": edges, "time": "t"}})
    batches = (
        Neighbor(fanout=[3]).sample_at(graph, np.array([0]), np.array([9.0]), key) for key in range(400)
    )
    counts = np.bincount(np.concatenate([batch.blocks[0].sources for batch in batches]), minlength=21)
    assert not counts[:11].any() and chisquare(counts[11:]).pvalue > 0.001


@pytest.mark.parametrize(
    "sampler", [kind() for kind in SAMPLERS[1:]] + [Neighbor(weighted=True)], ids=lambda s: s.type
)
def test_a_sampler_that_cannot_honour_time_refuses_it(sampler):
    data = shop()
    data["nodes"][1] |= {"time": "label"}
    with pytest.raises(gm.InputError, match="must not see later edges"):
        sampler.epoch(imported(data).focus("user"), np.arange(5), key=0)
