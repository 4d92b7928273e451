from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from graphs import communities, imported, train, vectors, with_column
from sklearn import metrics as reference

import graphmill as gm
from graphmill.trainer.tasks import NodeClassification
from graphmill.trainer.tasks.metrics import class_metrics, ranking_metrics


@pytest.mark.parametrize("seed", range(5))
def test_metrics_match_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    truth, guess = rng.choice([0, 1, 2, 6], 200), rng.choice([0, 1, 2, 4], 200)
    f1 = {f"f1_{kind}": reference.f1_score(truth, guess, average=kind) for kind in ("macro", "micro")}
    assert class_metrics(truth, guess, 6) == pytest.approx(
        {"accuracy": reference.accuracy_score(truth, guess)} | f1
    )
    positive, tied_scores = truth == 1, (rng.normal(size=200) + (truth == 1)).round(seed % 3)
    assert ranking_metrics(positive, tied_scores) == pytest.approx(
        {
            "roc_auc": reference.roc_auc_score(positive, tied_scores),
            "average_precision": reference.average_precision_score(positive, tied_scores),
        }
    )


@pytest.mark.parametrize("spell", [int, str])
def test_a_node_keeps_its_split_as_the_graph_grows(spell):
    def split_ids(numbers):
        ids = [spell(number) for number in numbers]
        graph = imported(
            {
                "nodes": pa.table({"id": ids, "label": numbers % 2}),
                "edges": pa.table({"src": ids, "dst": ids}),
            }
        )
        return [set(graph.ids.take(rows).to_pylist()) for rows in NodeClassification().splits(graph)]

    small, large = split_ids(np.arange(1000)), split_ids(np.arange(5000)[::-1])
    assert all(before <= after for before, after in zip(small, large, strict=True))
    assert [len(ids) / 5000 for ids in large] == pytest.approx([0.8, 0.1, 0.1], abs=0.02)


def test_split_names_are_forgiving_and_unlabelled_rows_are_left_out():
    tables = with_column(communities(6), "split", ["Train", " valid", "validation", "TEST", None, "train"])
    splits = NodeClassification().splits(imported(with_column(tables, "label", [0, 1, 0, 1, 0, np.nan])))
    assert [rows.tolist() for rows in splits] == [[0], [1, 2], [3]]


@pytest.mark.parametrize(
    ("column", "values", "message"),
    [
        ("split", ["train", "holdout"] * 30, "'split' holds 'holdout'"),
        ("split", ["test"] * 60, "No labelled node falls in the training split"),
        ("label", ["a"] * 60, "1 distinct values"),
        ("label", np.linspace(0, 1, 60), "amounts and not classes"),
        ("label", np.float16([0, 1] * 30), "has the type halffloat"),
        ("label", [[[1]]] * 60, "has the type list"),
        ("label", [[0, 1] * 5001] * 60, "10,002 flags, but the limit is 10,000"),
    ],
)
def test_a_bad_column_stops_the_job_before_it_starts(column, values, message):
    with pytest.raises(gm.InputError, match=message):
        train(with_column(communities(60), column, values))
    assert not list(Path().glob("*/runs/*"))


def test_the_label_cannot_be_a_feature():
    tables = with_column(communities(60), "label", np.arange(60) % 2)
    with pytest.raises(gm.InputError, match="also a feature"):
        train(tables | {"nodes": {"table": tables["nodes"], "features": ["features", "label"]}})


@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_vectors_on_a_wild_scale_still_train(scale):
    tables = communities()
    scaled = vectors(scale * (5 + np.array(tables["nodes"]["features"].to_pylist())))
    assert (
        train(with_column(tables, "features", scaled), train={"epochs": 30}).metrics["test"]["accuracy"] > 0.9
    )


def test_a_label_is_found_as_the_file_spells_it():
    tables = communities(60)
    tables["nodes"] = tables["nodes"].rename_columns({"label": "Label", "split": "SPLIT"})
    task = {"type": "node_classification", "label": "Label", "split": "SPLIT"}
    assert (
        train(tables, task=task, train={"epochs": 1}).metrics
        == train(communities(60), train={"epochs": 1}).metrics
    )


def test_classes_that_differ_only_as_typing_does_are_refused():
    with pytest.raises(gm.InputError, match="'THEORY', 'theory', which may be one class"):
        train(with_column(communities(60), "label", ["theory", "THEORY", "rules"] * 20))
