from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import torch
from graphs import communities, imported, train, weights, with_column

import graphmill as gm
from graphmill.deploy.workspace import Workspace
from graphmill.trainer import evaluation, loop

models = pytest.mark.parametrize("model", ["sage", "gat"])


def same(first, second):
    return all(torch.equal(first[name], second[name]) for name in first)


@models
def test_the_graph_beats_the_features_alone_and_no_edges_at_all_still_trains(model):
    tables, settings = communities(), {"model": {"type": model}, "train": {"epochs": 40}}
    alone = train(tables | {"edges": tables["edges"][:0]}, **settings)
    assert 0.5 < alone.metrics["test"]["accuracy"] < 0.75
    assert train(tables, **settings).metrics["test"]["accuracy"] > 0.9


@models
def test_cora_trains_well_with_only_data_and_task(public_graph, model):
    assert train(public_graph("cora"), model=model, train={}).metrics["test"]["accuracy"] > 0.78


def test_a_seed_fixes_the_model_and_the_hosts_generator_is_left_alone():
    state = torch.get_rng_state()
    first, again, other = (
        weights(train(communities(), train={"epochs": 3, "seed": seed})) for seed in (0, 0, 1)
    )
    assert same(first, again)
    assert not same(first, other)
    assert torch.equal(state, torch.get_rng_state())


def test_test_labels_have_no_effect_on_the_model():
    tables = communities()
    is_test = np.array(tables["nodes"]["split"].to_pylist()) == "test"
    spoiled = train(
        with_column(tables, "label", np.where(is_test, "unseen", tables["nodes"]["label"].to_pylist()))
    )
    assert same(weights(train(tables)), weights(spoiled))
    assert spoiled.metrics["test"]["accuracy"] == 0


def test_training_stops_early_and_keeps_the_best_epoch():
    noise = with_column(communities(), "label", np.random.default_rng(0).integers(3, size=600))
    result = train(noise, train={"epochs": 200, "patience": 4})
    scores = [epoch["val"]["accuracy"] for epoch in result.epochs]
    assert len(scores) == result.best_epoch + 4 < 200
    assert result.metrics["val"]["accuracy"] == scores[result.best_epoch - 1] == max(scores)


def test_max_steps_ends_within_an_epoch_and_no_validation_rows_keeps_the_last_model():
    task = {"split": [1, 0, 0]}
    result = train(communities(), task=task, sampler={"batch_size": 128}, train={"max_steps": 7})
    assert [epoch["steps"] for epoch in result.epochs] == [5, 2]
    assert (result.best_epoch, result.metrics) == (2, {})


def test_sampled_validation_chooses_epochs_but_reported_scores_are_exact(monkeypatch):
    tables, settings = (
        communities(3000, degree=100),
        {"task": {"split": [0.1, 0.01, 0]}, "train": {"epochs": 2}},
    )
    exact = train(tables, **settings)
    monkeypatch.setattr(evaluation, "_CHEAP_EDGES", 0)
    sampled = train(tables, **settings)
    assert sampled.epochs[0]["val"]["loss"] != exact.epochs[0]["val"]["loss"]
    assert sampled.epochs[0]["val"]["loss"] == pytest.approx(exact.epochs[0]["val"]["loss"], rel=0.1)
    assert sampled.metrics == exact.metrics
    once = train(tables, **settings | {"train": {"epochs": 1}})
    assert once.epochs[0]["val"] == once.metrics["val"] == exact.epochs[0]["val"]


@pytest.mark.parametrize("steps_before", [2, 5, 8])
def test_an_interrupted_run_resumes_to_the_same_weights(steps_before, monkeypatch):
    settings = {
        "sampler": {"batch_size": 64},
        "model": {"type": "gat", "attention_dropout": 0.2, "input_dropout": 0.2},
        "train": {"epochs": 3, "checkpoint_seconds": 0},
    }
    unbroken, step = train(communities(), **settings), loop._Training.step

    def interrupt(training, batch):
        if training.state.position.steps == steps_before:
            raise KeyboardInterrupt
        return step(training, batch)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(loop._Training, "step", interrupt)
        train(communities(), **settings)
    record = Workspace().records()[-1]
    assert record.status == "interrupted"
    taken = []
    monkeypatch.setattr(loop._Training, "step", lambda *arguments: taken.append(1) or step(*arguments))
    resumed = gm.resume(record.run, progress=False)
    assert len(taken) == sum(epoch["steps"] for epoch in unbroken.epochs) - steps_before
    assert same(weights(unbroken), weights(resumed))
    assert [epoch["loss"] for epoch in resumed.epochs] == [epoch["loss"] for epoch in unbroken.epochs]


def test_divergence_fails_the_run_and_saves_no_model():
    with pytest.raises(gm.GraphmillError, match=r"diverged.*train\.lr"):
        train(communities(), train={"lr": 1e30})
    assert Workspace().records()[0].status == "failed"
    assert not list(Path().rglob("model.json"))


def test_a_loader_feeds_a_loop_of_the_users_own():
    tables = communities()
    graph, rows = imported(tables), {row["id"]: row for row in tables["nodes"].to_pylist()}
    loader = gm.Loader(graph, gm.samplers.Neighbor(fanout=[5], batch_size=64))
    torch.manual_seed(0)
    head = torch.nn.Linear(loader.num_features, len(loader.classes))
    optimizer, orders = torch.optim.Adam(head.parameters(), 0.1), []
    for _ in range(5):
        orders.append([])
        for batch in loader:
            ids = batch.ids.to_pylist()
            assert batch.x[: len(ids)].tolist() == [rows[node]["features"] for node in ids]
            assert [loader.classes[y] for y in batch.y] == [rows[node]["label"] for node in ids]
            loss = torch.nn.functional.cross_entropy(
                head(gm.ops.aggregate(batch.x, batch.blocks[0])), batch.y
            )
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            orders[-1] += ids
    assert loss < 0.6
    assert orders[0] != orders[1]
    assert sorted(orders[0]) == sorted(node for node, row in rows.items() if row["split"] == "train")


def test_a_loader_takes_ids_and_graphs_without_labels():
    graph, sampler = (
        imported({"edges": pa.table({"src": ["a", "b"], "dst": ["b", "c"]})}),
        gm.samplers.Neighbor(fanout=[2]),
    )
    assert [sorted(batch.ids.to_pylist()) for batch in gm.Loader(graph, sampler)] == [["a", "b", "c"]]
    assert [
        batch.ids.to_pylist() for batch in gm.Loader(graph, sampler, seeds=["c", "a"], shuffle=False)
    ] == [["c", "a"]]
