"""A column that gives the label away stops a job, and no other does."""

import numpy as np
import pyarrow as pa
import pytest
from graphs import communities, imported, job, train, vectors, with_column

import graphmill as gm
from graphmill.trainer.features.choice import fit_column
from graphmill.trainer.features.giveaway import Giveaways
from graphmill.trainer.problem import Problem

CHURNED = np.random.default_rng(0).random(600) < 0.4


def gives_away(column, targets):
    values = pa.array(column)
    return Giveaways(targets, np.arange(len(targets))).includes(fit_column("x", values), values)


def leaks(rng, n):
    """Yield a name, a column and its label."""
    rating, classes, amounts = rng.integers(-10, 11, n), rng.integers(7, size=n), rng.lognormal(size=n)
    flags, is_fraud = rng.random((n, 20)) < 0.2, rng.random(n) < 0.3
    genres = np.c_[rng.random((n, 2)) < 0.3, np.ones(n, bool), flags]
    sets = [np.flatnonzero(row).astype(str).tolist() for row in genres]
    yield "the sign", rating, (rating > 0).astype(int)
    yield "renamed", [f"kind {6 - number}" for number in classes], classes
    yield "rescaled", 3 - 0.1 * classes, classes
    yield "finer", [f"k{number}-{rng.integers(3)}" for number in classes], classes
    yield "one-hot", vectors(np.eye(7)[classes]), classes
    yield "in a vector", vectors(np.c_[rng.normal(size=(n, 9)), classes]), classes
    yield "in a text", [f"case {rng.integers(999)} closed as c{number}." for number in classes], classes
    yield "the first of a list", sets, genres.argmax(1)
    yield "filled in later", pa.array(amounts, mask=~is_fraud), is_fraud.astype(int)
    yield "other units", 100 * amounts, amounts
    yield "as money", [f"${1000 * amount:,.2f}" for amount in amounts], amounts
    yield "a falling function", -np.log(amounts), amounts
    yield "a list of the classes", ["|".join(row) for row in sets], flags
    yield "the same flags", vectors(flags), flags


@pytest.mark.parametrize("rows", [300, 5000])
def test_copies_of_the_label_are_caught(rows):
    cases = leaks(np.random.default_rng(rows), rows)
    assert [name for name, column, targets in cases if not gives_away(column, targets)] == []


def test_a_copy_is_caught_with_a_few_slips_many_classes_or_a_rare_label():
    rng = np.random.default_rng(0)
    two, many, rare = rng.integers(2, size=5000), rng.integers(900, size=5000), np.arange(50_000) % 1000 == 0
    assert gives_away(two ^ (rng.random(5000) < 0.003), two)
    assert gives_away([f"c{number}" for number in many], many)
    assert gives_away(rare, rare.astype(int))


@pytest.mark.parametrize("rows", [2, 10, 40, 300, 3000])
def test_strong_features_rare_labels_and_chance_stop_nothing(rows):
    for seed in range(5):
        rng = np.random.default_rng(seed)
        two, amounts, noise = rng.integers(2, size=rows), rng.normal(size=rows), rng.normal(size=rows)
        rare, flags = (rng.random(rows) < 0.01).astype(int), rng.random((rows, 5)) < 0.3
        cases = {
            "96% right": (two ^ (rng.random(rows) < 0.04), two),
            "an AUC of 0.99": (noise + 3.3 * two, two),
            "an R² of 0.99": (amounts + 0.1 * noise, amounts),
            "noise, and a rare label": (noise, rare),
            "every rare case, and as many others": (rare | (rng.random(rows) < 0.01), rare),
            "one class of several": (flags[:, 0], flags),
            "rare words": ([f"w{a} w{b}" for a, b in rng.integers(rows, size=(rows, 2))], two),
            "a wide vector": (vectors(rng.normal(size=(rows, 200))), two),
        }
        assert [name for name, case in cases.items() if gives_away(*case)] == []


def test_the_job_stops_until_the_column_is_ignored_or_listed():
    tables = communities()
    tables = with_column(tables, "verdict", tables["nodes"]["label"])
    tables["nodes"] = tables["nodes"].rename_columns({"features": "embedding"})
    with pytest.raises(gm.InputError, match=r"'verdict' gives the label away.*model.ignore.*nodes.features"):
        train(tables)

    def columns_read(tables, **sections):
        model = gm.load_model(train(tables, train={"max_steps": 1}, **sections).model)
        return [part.name for part in model.description.encoders.nodes["node"].parts]

    assert columns_read(tables, model={"ignore": ["verdict"]}) == ["embedding"]
    assert columns_read(tables | {"nodes": {"table": tables["nodes"], "features": ["verdict"]}}) == [
        "verdict"
    ]


def customers_and_accounts(holder="src", **accounts):
    """Return 600 customers with a label, each joined by one edge to an account with these columns."""
    ids, other = np.arange(600), "dst" if holder == "src" else "src"
    edges = {"table": pa.table({holder: ids, other: ids[::-1]}), f"{holder}_type": "customer"}
    nodes = {"customer": {"id": ids, "label": CHURNED}, "account": {"id": ids[::-1], **accounts}}
    return {
        "nodes": [{"type": name, "table": pa.table(columns)} for name, columns in nodes.items()],
        "edges": [edges | {"relation": "holds", f"{other}_type": "account"}],
    }


@pytest.mark.parametrize("holder", ["src", "dst"])
def test_a_nodes_label_is_found_on_its_edges_and_on_nodes_of_another_type(holder):
    status = np.where(CHURNED, "closed", "open")
    data = customers_and_accounts(holder, status=status, age=np.arange(600) % 7)
    with pytest.raises(gm.InputError, match="account column 'status' gives the label away"):
        train(data)
    with pytest.raises(gm.InputError, match="account column 'status' gives the label away"):
        gm.Loader(imported(data), gm.samplers.Neighbor()).notes()
    data["edges"][0]["table"] = data["edges"][0]["table"].append_column("state", [status])
    with pytest.raises(gm.InputError, match="holds column 'state' gives the label away"):
        train(data, model={"type": "gat", "ignore": ["status"]})
    model = gm.load_model(train(data, model={"ignore": ["status"]}, train={"max_steps": 1}).model)
    assert [part.name for part in model.description.encoders.nodes["account"].parts] == ["age"]


def test_a_column_that_only_says_where_a_label_can_occur_is_kept():
    """Five customers pay 400 shops. The last one's payments to online shops are frauds."""
    customers, shops = np.indices((5, 400)).reshape(2, -1)
    edges = pa.table({"src": 400 + customers, "dst": shops, "label": (customers == 4) & (shops < 200)})
    data = {"nodes": pa.table({"id": range(405), "is_online": np.arange(405) < 200}), "edges": edges}
    task = {"type": "edge_classification", "split": [1, 0, 0]}
    problem = Problem.prepare(imported(data), job(data, task=task))
    assert [part.name for part in problem.blueprint.encoders.nodes["node"].parts] == ["is_online"]


def test_an_edges_label_is_found_on_its_ends():
    data = customers_and_accounts(status=np.where(CHURNED, "closed", "open"))
    data["edges"][0]["table"] = data["edges"][0]["table"].append_column("ended", [CHURNED])
    with pytest.raises(gm.InputError, match="account column 'status' gives the label away"):
        train(data, task={"type": "edge_classification", "label": "ended"})
