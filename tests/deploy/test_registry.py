import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from graphs import communities, imported, train, vectors, with_column
from sklearn.metrics import roc_auc_score

import graphmill as gm
from graphmill.deploy import training
from graphmill.deploy.registry import Registry, Version
from graphmill.deploy.workspace import Workspace

GOOD = {"train": {"epochs": 15, "lr": 0.02}, "model": {"hidden": 16}}
WARM = {"release": {"warm_start": True}, "train": {"max_steps": 1, "lr": 1e-9}, "model": {"hidden": 16}}


def promoted():
    return Workspace().registry.find("model").version


def verdict(result):
    return Workspace().run(result.run).read().verdict


def test_only_a_model_that_is_no_worse_is_promoted_and_promotions_roll_back():
    first, worse, same = (
        train(communities(), **GOOD),
        train(communities(), train={"max_steps": 1}),
        train(communities(), **GOOD),
    )
    assert [(result.version, result.promoted) for result in (first, worse, same)] == [
        (1, True),
        (2, False),
        (3, True),
    ]
    assert gm.load_model("model@2").description.metrics == worse.metrics
    home = Workspace()
    home.promote("model@2")
    assert [promoted(), home.roll_back("model").version, home.roll_back("model").version] == [2, 3, 1]
    assert gm.load_model("model").description.metrics == first.metrics
    with pytest.raises(gm.InputError, match="no earlier promoted"):
        home.roll_back("model")
    assert [row["promoted"] for row in home.registry.listing("model")] == [True, False, False]
    for reference, message in [
        ("model@4", "newest is 3"),
        ("modle", "Did you mean 'model'"),
        ("../x", "neither"),
    ]:
        with pytest.raises(gm.InputError, match=message):
            gm.load_model(reference)


def test_the_current_model_is_scored_again_on_the_new_validation_rows():
    first, tables = train(communities(), **GOOD), communities(900, seed=1)
    known = dict(zip(*communities()["nodes"].select(["id", "split"]).to_pydict().values(), strict=True))
    tables = with_column(tables, "split", [known.get(id, "val") for id in tables["nodes"]["id"].to_pylist()])
    second = train(tables, **GOOD)
    is_right = (
        np.array(gm.load_model(first.model).predict(second.graph)["prediction"]) == tables["nodes"]["label"]
    )
    accuracy = is_right[np.array(tables["nodes"]["split"]) == "val"].mean()
    assert accuracy != first.metrics["val"]["accuracy"]
    assert f"model@1 scores {accuracy:.4g} on the same rows" in verdict(second)


@pytest.mark.parametrize(
    ("column", "values", "reason"),
    [
        (
            "label",
            np.random.default_rng(0).permutation([f"class {n % 3}" for n in range(600)]),
            "when it was trained",
        ),
        ("features", vectors(np.zeros((600, 8))), "when it was trained"),
        (
            "features",
            vectors(np.eye(3)[np.arange(600) % 3]),
            "cannot be compared with model@1: .*vector of 8",
        ),
        ("split", ["train"] * 600, "no validation rows"),
        ("label", np.arange(600) % 3, "another task or label"),
        ("label", [[f"class {n % 3}"] for n in range(600)], "another task or label"),
    ],
)
def test_spoiled_or_incomparable_data_is_not_promoted(column, values, reason):
    train(communities(), **GOOD)
    result = train(with_column(communities(), column, values), **GOOD)
    assert (result.promoted, promoted()) == (False, 1)
    assert re.search(reason, verdict(result))


def test_rows_that_the_promoted_model_trained_on_flatter_neither_it_nor_a_warm_start():
    rng = np.random.default_rng(0)
    tables = with_column(communities(width=128), "label", rng.integers(2, size=600))  # only to be memorised
    before, after = np.array(tables["nodes"]["split"]), rng.permutation(tables["nodes"]["split"])
    settings = {"train": {"epochs": 30, "lr": 0.02}, "release": {"warm_start": True}}
    first = train(with_column(tables, "split", np.where(before == "train", "train", None)), **settings)
    second = train(with_column(tables, "split", after), **settings)

    moved = ((before == "train") & (after != "train")).sum()
    assert f"trained on {moved} of the rows that are now held out" in Workspace().run(second.run).log()
    assert second.metrics["test"]["roc_auc"] < 0.65
    unseen = (before != "train") & (after == "val")
    ours, theirs = (
        roc_auc_score(tables["nodes"]["label"].filter(unseen), scores.filter(unseen))
        for scores in (gm.load_model(result.model).predict()["score_1"] for result in (second, first))
    )
    assert f"is {ours:.4g}, and model@1 scores {theirs:.4g}" in verdict(second)


def test_a_model_whose_training_rows_cannot_be_found_gives_no_warm_start():
    first = train(communities(), **GOOD)
    shutil.rmtree(first.graph)
    second = train(communities(seed=1), **GOOD, release={"warm_start": True})
    assert "has gone, so it may have been trained on" in Workspace().run(second.run).log()


def test_a_window_of_time_warm_starts_as_it_slides_forward_but_not_back():
    def starts_warm(since, until):
        time = np.arange(since, until)
        edges = pa.table({"src": time % 7, "dst": 7 + time % 100, "time": time, "label": time % 3})
        task = {"type": "edge_classification", "split": "time"}
        release = {"warm_start": True, "promote": not since}
        result = train(
            {"edges": {"table": edges, "time": "time"}}, **WARM | {"task": task, "release": release}
        )
        return Workspace().run(result.run).read().started_from == 1

    # Pairs come again after 700 edges, so those that left the window are among the held-out ones.
    assert [starts_warm(*window) for window in [(0, 500), (400, 900), (1, 300)]] == [False, True, False]


def test_regressions_are_compared_in_the_labels_own_units():
    """Outliers among the training labels shrink a model's standardised loss, however bad it is."""
    tables, amounts, settings = communities(), np.arange(600) % 3 * 1.5, GOOD | {"task": "node_regression"}
    spoiled = amounts.copy()
    spoiled[np.flatnonzero(np.array(tables["nodes"]["split"]) == "train")[:3]] = 1e4
    first, worse, same = (
        train(with_column(tables, "label", labels), **settings) for labels in (amounts, spoiled, amounts)
    )
    assert worse.metrics["val"]["loss"] < first.metrics["val"]["loss"]
    assert (worse.promoted, same.promoted) == (False, True)
    assert f"model@1 scores {first.metrics['val']['rmse']:.4g} on the same rows" in verdict(same)


def test_a_link_model_is_scored_again_on_the_grown_graph():
    def links(graph, **settings):
        job = {"graph": str(graph.path), "task": "link_prediction", "model": {"hidden": 16}}
        return gm.train(job | settings, progress=False)

    tables = communities(300, classes=6)
    graph = imported(tables | {"edges": tables["edges"][:1500]})
    first = links(graph, train={"epochs": 10})
    gm.append(graph.path, edges=tables["edges"][1500:])
    untrained, kept = links(graph, train=WARM["train"]), links(graph, **WARM)
    assert (untrained.promoted, kept.promoted) == (False, True)
    score = kept.metrics["val"]["roc_auc"]  # of the first's weights, on other rows
    assert score != first.metrics["val"]["roc_auc"]
    assert f"model@1 scores {score:.4g} on the same rows" in verdict(kept)


def test_a_promotion_during_training_is_the_one_to_beat(monkeypatch):
    train(communities(), train={"max_steps": 1})
    train(communities(seed=1), **GOOD, release={"promote": False})
    fit = training.fit
    monkeypatch.setattr(
        training, "fit", lambda *arguments: Workspace().promote("model@2") and fit(*arguments)
    )
    result = train(communities(), train={"max_steps": 1})
    assert (result.promoted, promoted()) == (False, 2)


def test_an_infinite_score_reads_back():
    """A wild label among the test rows gives one."""
    lineage, metrics = Registry(Path("models")).of("m"), {"test": {"loss": np.inf}}
    lineage.register(Version(name="m", run="r", graph="g", graph_version=1, metrics=metrics))
    assert lineage.version(1).metrics == metrics


def test_versions_registered_at_once_get_their_own_numbers():
    lineage = Registry(Path("models")).of("m")
    versions = [Version(name="m", run=str(n % 6), graph="g", graph_version=1, metrics={}) for n in range(8)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lineage.register, versions))
    assert [version.version for version in lineage.versions()] == [1, 2, 3, 4, 5, 6]
    assert len({version.run for version in lineage.versions()}) == 6


@pytest.mark.parametrize("kind", ["sage", "gat", "gin"])
def test_a_warm_start_keeps_each_old_class_when_a_new_one_sorts_first(kind):
    model, tables = {"model": {"type": kind, "hidden": 16}}, communities()
    first = train(tables, **GOOD | model)
    labels = ["a new class"] * 30 + tables["nodes"]["label"].to_pylist()[30:]
    second = train(with_column(tables, "label", labels), **WARM | model)
    old, new = (np.array(gm.load_model(r.model).predict().columns[-3:]) for r in (first, second))
    assert Workspace().registry.find("model@2").started_from == 1
    assert np.mean(new.argmax(axis=0) == old.argmax(axis=0)) > (
        0.9 if kind == "gin" else 0.999
    )  # batch norms move


def test_a_warm_start_keeps_learned_rows_by_id():
    tables = communities()
    tables["nodes"] = tables["nodes"].drop_columns("features")
    first = train(tables, **GOOD)
    extra = pa.table({"id": ["new"], "label": ["class 0"], "split": ["train"]})
    second = train(tables | {"nodes": pa.concat_tables([extra, tables["nodes"]])}, **WARM)
    old, new = (gm.load_model(result.model).predict() for result in (first, second))
    assert new[1:]["prediction"].equals(old["prediction"])


def test_another_architecture_starts_cold_and_predictions_are_the_promoted_models():
    first = train(communities(), **GOOD)
    release = {"warm_start": True, "predictions": "fresh.parquet"}
    second = train(communities(90), **WARM | {"model": {"hidden": 8}, "release": release})
    assert "Not starting from model@1: it has another architecture" in Workspace().run(second.run).log()
    assert pq.read_table("fresh.parquet").equals(gm.load_model(first.model).predict(second.graph))
