import numpy as np
import pyarrow as pa
import pytest
import torch
from graphs import communities, imported, train, weights, with_column
from sklearn import metrics as reference

import graphmill as gm
from graphmill.trainer.models import Mlp
from graphmill.trainer.models.node_table import NodeTable
from graphmill.trainer.optimizer import Adam
from graphmill.trainer.team import Team

TABLES, CLASS = communities(), np.arange(600) % 3
IS_TEST = np.array(TABLES["nodes"]["split"]) == "test"
BARE = TABLES | {"nodes": TABLES["nodes"].drop_columns(["features"])}
LONG = {"epochs": 40, "lr": 0.02}


@pytest.mark.parametrize("as_flags", [False, True])
def test_a_list_label_is_multi_label_and_comes_back_in_its_own_form(as_flags):
    flags = np.array([[1, 1, 0], [0, 1, 1], [0, 0, 0]])[CLASS]
    labels = flags.tolist() if as_flags else [np.array(["a", "b", "c"])[row > 0].tolist() for row in flags]
    result = train(with_column(TABLES, "label", labels), train=LONG)
    table = gm.load_model(result.model).predict()
    assert (
        np.mean(
            [guess == label for guess, label in zip(table["prediction"].to_pylist(), labels, strict=True)]
        )
        > 0.9
    )
    truth, scores = flags[IS_TEST], np.column_stack(table.columns[2:])[IS_TEST]
    expected = {
        "accuracy": reference.accuracy_score(truth, scores > 0.5),
        "roc_auc": reference.roc_auc_score(truth, scores),
        "average_precision": reference.average_precision_score(truth, scores),
        **{f"f1_{k}": reference.f1_score(truth, scores > 0.5, average=k) for k in ("micro", "macro")},
    }
    assert {name: result.metrics["test"][name] for name in expected} == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(("log", "amounts"), [(False, 1e9 + 50 * CLASS), (True, 10.0 ** (CLASS / 2))])
def test_regression_reports_in_the_users_units(log, amounts):
    labels = [None, *amounts[1:].tolist()]
    result = train(
        with_column(TABLES, "label", labels), task={"type": "node_regression", "log": log}, train=LONG
    )
    rows = IS_TEST & (np.arange(600) > 0)
    truth, guess = amounts[rows], np.array(gm.load_model(result.model).predict()["prediction"])[rows]
    expected = {
        "rmse": reference.root_mean_squared_error(truth, guess),
        "mae": reference.mean_absolute_error(truth, guess),
        "r2": reference.r2_score(truth, guess),
    }
    assert {name: result.metrics["test"][name] for name in expected} == pytest.approx(expected, rel=1e-3)
    assert expected["r2"] > 0.6


@pytest.mark.parametrize("class_weights", ["balanced", {True: 20}])
def test_class_weights_find_a_rare_class(class_weights):
    is_rare = (CLASS == 0) & (np.random.default_rng(0).random(600) < 0.2)

    def recall(**task):
        result = train(
            with_column(TABLES, "label", is_rare), task=task | {"metric": "loss"}, train={"epochs": 15}
        )
        return np.array(gm.load_model(result.model).predict()["prediction"])[is_rare].mean()

    assert recall(class_weights=class_weights) > 0.7 > 0.3 > recall()


def test_learned_rows_follow_ids_into_another_graph():
    result = train(BARE, train=LONG)
    assert result.metrics["test"]["accuracy"] > 0.85
    model = gm.load_model(result.model)
    nodes = pa.table({"id": ["new", *BARE["nodes"]["id"].to_pylist()[::-1]]})
    moved = model.predict(imported(BARE | {"nodes": nodes}))["score_class 0"]
    np.testing.assert_allclose(np.array(moved)[:0:-1], model.predict()["score_class 0"], atol=1e-5)
    with pytest.raises(gm.InputError, match="by their ids alone"):
        model.predict(imported({"edges": pa.table({"src": ["x"], "dst": ["y"]})}))
    assert model.description.architecture.input_dropout == 0.5
    assert weights(result)["table.weight"].shape == (600, 128)


def test_learned_rows_step_as_under_torchs_sparse_adam():
    torch.manual_seed(0)
    network, twin = Mlp(layers=1, hidden=2).build(2, 2), NodeTable(6, 2)
    network.table = NodeTable(6, 2)
    twin.load_state_dict(network.table.state_dict())
    steps = [
        (network.table, Adam(network, Team(), 0.1, 0.5)),
        (twin, torch.optim.SparseAdam([twin.weight], 0.1)),
    ]
    untouched = twin.weight[5].clone()
    for rows in ([0, 3], [3, 1, 4], [0]):
        for table, optimizer in steps:
            optimizer.zero_grad()
            table(torch.tensor(rows)).sin().sum().backward()
            optimizer.step()
    torch.testing.assert_close(network.table.weight, twin.weight)
    assert torch.equal(network.table.weight[5], untouched)


@pytest.mark.parametrize(
    ("tables", "sections", "message"),
    [
        (TABLES, {"task": "node_regression"}, "regression needs numbers"),
        (with_column(TABLES, "label", CLASS - 1), {"task": {"type": "node_regression", "log": True}}, "-1"),
        (TABLES, {"task": {"class_weights": {"class 9": 2}}}, "'class 9', which is no class"),
        (BARE, {"sampler": {"inductive": True}}, "would learn no rows"),
        (TABLES, {"model": "deepwalk"}, "cannot learn node or graph labels"),
        (TABLES, {"model": {"layers": 1, "jumping_knowledge": True}}, "must be 2 or more"),
        (TABLES, {"model": "fixed_point", "sampler": "cluster"}, "model reads whole graphs"),
        (TABLES, {"model": {"virtual_node": True}, "sampler": {"fanout": [5, 5]}}, "reads whole graphs"),
        (TABLES, {"task": "graph_classification"}, "not a collection"),
        (TABLES, {"task": "link_prediction", "sampler": "saint_walk"}, "choose their own"),
        (TABLES, {"task": "link_prediction", "sampler": "full"}, "leave none to carry"),
        (TABLES, {"task": "link_prediction", "sampler": {"batch_size": 10**4}}, "would leave none"),
        (TABLES, {"task": "embedding", "sampler": {"inductive": True}}, "needs a task with node labels"),
    ],
)
def test_what_makes_no_sense_is_refused_before_any_work(tables, sections, message, tmp_path):
    with pytest.raises(gm.InputError, match=message):
        train(tables, **sections)
    assert not list(tmp_path.glob("*/runs/*"))


def test_an_id_column_with_the_name_of_a_result_is_kept():
    nodes = {"table": TABLES["nodes"].rename_columns({"id": "prediction"}), "id": "prediction"}
    table = gm.load_model(train(TABLES | {"nodes": nodes}, train={"epochs": 1}).model).predict()
    assert sorted(table["prediction"].to_pylist()) == sorted(TABLES["nodes"]["id"].to_pylist())
    assert set(table["model_prediction"].to_pylist()) <= set(TABLES["nodes"]["label"].to_pylist())
