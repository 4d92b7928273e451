"""What holds for every sampler."""

import numpy as np
import pytest
import torch
from graphs import communities, edge_list, from_edges, global_edges, imported, train, weights, with_column

import graphmill as gm
from graphmill.common.threads import limit_threads
from graphmill.deploy.workspace import Workspace
from graphmill.samplers import SAMPLERS, Full, Share
from graphmill.samplers.saint import Saint
from graphmill.samplers.subgraph import SubgraphSampler
from graphmill.trainer import loop


def name(kind):
    return kind.model_fields["type"].default


every_sampler = pytest.mark.parametrize("kind", SAMPLERS, ids=name)
SUBGRAPH_SAMPLERS = [kind for kind in SAMPLERS if issubclass(kind, SubgraphSampler)]


def epoch(sampler, graph, seeds, key=0, **options):
    return list(sampler.resolved(graph, seeds, 2).epoch(graph, seeds, key, **options))


def neighbours(graph, node):
    return graph.neighbours[graph.offsets[node] : graph.offsets[node + 1]].tolist()


@every_sampler
@pytest.mark.parametrize("directed", [False, True])
def test_every_sampled_edge_exists_and_outputs_are_the_seeds(kind, directed):
    graph = imported(communities(900, degree=3), directed=directed, reverse=not directed)
    for batch in epoch(kind(batch_size=100), graph, np.arange(0, 900, 3)):
        layers = list(global_edges(batch))
        assert np.array(list(layers[-1]))[batch.seed_rows.numpy()].tolist() == batch.seeds.tolist()
        for node, sources in (row for layer in layers for row in layer.items()):
            assert len(set(sources)) == len(sources)
            assert set(sources) <= set(neighbours(graph, node))


@pytest.mark.parametrize("kind", SUBGRAPH_SAMPLERS, ids=name)
@pytest.mark.parametrize("nodes", [300, 20_000])  # a direct table, and a hashed one
def test_an_induced_subgraph_is_complete(kind, nodes):
    graph, seeds = (
        imported(communities(nodes, degree=4), directed=True, reverse=False),
        np.arange(0, nodes, 2),
    )
    sampler = kind(batch_size=30).resolved(graph, seeds, 2)
    step = next(sampler.schedule(graph, seeds, 3, share=Share(), first_step=0))
    subgraph = sampler.subgraph(graph, step.seeds, step.key)
    inside = set(subgraph.nodes.tolist())
    assert len(inside) == len(subgraph.nodes) < nodes
    rows = np.split(subgraph.nodes[subgraph.sources], subgraph.offsets[1:-1])
    for node, sources in zip(subgraph.nodes, rows, strict=True):
        assert sources.tolist() == [other for other in neighbours(graph, node) if other in inside]
    assert np.array_equal(graph.neighbours[subgraph.edges], subgraph.nodes[subgraph.sources])


@pytest.mark.parametrize("kind", SUBGRAPH_SAMPLERS, ids=name)
@pytest.mark.parametrize("workers", [1, 3])
def test_a_hub_cannot_break_the_budget(kind, workers):
    graph, seeds = from_edges(20_000, np.zeros(19_999, int), np.arange(1, 20_000)), np.arange(0, 20_000, 200)
    sampler = kind(batch_size=32, max_nodes=300)
    epochs = [epoch(sampler, graph, seeds, share=Share(rank, workers)) for rank in range(workers)]
    for step in zip(*epochs, strict=True):
        assert 0 < sum(len(batch.blocks[0].compacted[0]) for batch in step) <= 300


@pytest.mark.parametrize("kind", [kind for kind in SAMPLERS if not issubclass(kind, Saint)], ids=name)
@pytest.mark.parametrize(("count", "workers"), [(500, 1), (257, 4), (2, 3)])
def test_an_epoch_counts_each_seed_once_over_all_workers(kind, count, workers):
    graph, seeds = imported(communities(1000)), np.arange(count)
    epochs = [epoch(kind(batch_size=64), graph, seeds, share=Share(rank, workers)) for rank in range(workers)]
    assert sorted(seed for own in epochs for batch in own for seed in batch.seeds.tolist()) == list(seeds)
    for step in zip(*epochs, strict=True):
        assert sum(len(batch.seeds) * batch.loss_weight for batch in step) == pytest.approx(1)


@every_sampler
def test_with_rare_labels_a_batch_still_holds_enough(kind):
    graph, seeds = imported(communities(30_000, degree=3)), np.arange(0, 30_000, 500)
    budget = {"max_nodes": 4000} if kind in SUBGRAPH_SAMPLERS else {}
    assert min(len(batch.seeds) for batch in epoch(kind(**budget), graph, seeds)) >= 25


@every_sampler
def test_a_key_gives_one_batch_for_any_thread_count(kind):
    graph, seeds = imported(communities(30_000, degree=12)), np.arange(0, 30_000, 2)
    settings = {"coverage": 0.1} if issubclass(kind, Saint) else {}
    sampler, sources = kind(batch_size=4000, **settings).resolved(graph, seeds, 2), []
    for threads, key in [(1, 5), (8, 5), (8, 6)]:
        with limit_threads(threads):
            sources.append(next(sampler.epoch(graph, seeds, key)).blocks[0].sources)
        Full.forget_batches()
    assert torch.equal(sources[0], sources[1])
    assert torch.equal(sources[0], sources[2]) == (kind is Full)


@every_sampler
@pytest.mark.parametrize("model", ["sage", "gat"])
def test_it_trains_and_evaluation_is_exact(kind, model):
    tables = communities()
    result = train(tables, sampler={"type": name(kind)}, model={"type": model}, train={"epochs": 30})
    assert result.metrics["test"]["accuracy"] > 0.9
    scored = gm.load_model(result.model).predict().join(tables["nodes"].drop_columns("features"), "id")
    hits = [row["prediction"] == row["label"] for row in scored.to_pylist() if row["split"] == "test"]
    assert result.metrics["test"]["accuracy"] == pytest.approx(np.mean(hits))


@every_sampler
def test_a_graph_with_no_edges_trains(kind):
    tables = communities()
    tables["edges"] = tables["edges"][:0]
    result = train(tables, sampler={"type": name(kind)}, model="gat", train={"epochs": 20})
    assert result.metrics["test"]["accuracy"] > 0.45  # chance is a third, and the features allow 0.63


@every_sampler
def test_a_run_interrupted_within_an_epoch_resumes_to_the_same_weights(kind, monkeypatch):
    settings = {
        "sampler": {"type": name(kind), "batch_size": 100},
        "train": {"epochs": 8, "max_steps": 7, "checkpoint_seconds": 0},
    }
    unbroken, step = train(communities(), **settings), loop._Training.step

    def interrupt(training, batch):
        if training.state.position.steps == 4:
            raise KeyboardInterrupt
        return step(training, batch)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(loop._Training, "step", interrupt)
        train(communities(), **settings)
    resumed = gm.resume(Workspace().records()[-1].run, progress=False)
    torch.testing.assert_close(weights(resumed), weights(unbroken), atol=0, rtol=0)


@every_sampler
def test_inductive_training_reads_nothing_of_held_out_nodes(kind):
    tables = communities()
    held_out = np.array(tables["nodes"]["split"]) != "train"
    features = np.array(tables["nodes"]["features"].to_pylist())
    spoiled = with_column(tables, "features", list(np.where(held_out[:, None], -features, features)))

    def losses(data, inductive):
        result = train(data, sampler={"type": name(kind), "inductive": inductive}, train={"epochs": 3})
        return [epoch["loss"] for epoch in result.epochs]

    assert losses(spoiled, True) == losses(tables, True)
    assert losses(spoiled, False) != losses(tables, False)


def test_hiding_nodes_removes_their_edges_and_no_others():
    graph = from_edges(5, [0, 1, 2, 3], [1, 2, 3, 4], directed=True, reverse=False)
    assert edge_list(graph.without(np.array([2]))) == [(0, 1), (3, 4)]


def test_full_takes_every_edge_in_one_step():
    graph = imported(communities(2000))
    (batch,) = epoch(Full(), graph, np.arange(1500))
    for node, sources in (row for layer in global_edges(batch) for row in layer.items()):
        assert sources == neighbours(graph, node)


def test_a_budget_below_the_batch_is_refused():
    with pytest.raises(gm.InputError, match=r"max_nodes is 50.*lower sampler\.batch_size"):
        train(communities(), sampler={"type": "bfs", "max_nodes": 50})
