import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv as csv
import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

import graphmill as gm
from graphmill.cli import app
from graphmill.deploy import column_roles

ODD = 'tier"\n\u2028train: {epochs: 7} #'


@pytest.fixture(autouse=True)
def tables(scratch):
    rng = np.random.default_rng(0)
    is_fraud, (payer, payee) = rng.random(300) < 0.4, rng.integers(300, size=(2, 900)) + 1000
    accounts = {
        "id": rng.choice(10**9, 300, replace=False),  # which the edges do not use
        "number": np.arange(300) + 1000,
        ODD: rng.integers(4, size=300),
        "Class": np.where(is_fraud, "fraud", "clean"),
        "blocked: yes": is_fraud,
    }
    pq.write_table(pa.table(accounts), "accounts.parquet")
    payments = {"payment": range(900), "payer": payer, "payee": payee, "amount": rng.normal(size=900)}
    csv.write_csv(pa.table(payments), "payments.csv")


def init(*options, out="job.yaml"):
    arguments = ["init", "accounts.parquet", "payments.csv", "--out", out, "--json", *options]
    return gm.Job.load(json.loads(CliRunner().invoke(app, arguments, catch_exceptions=False).stdout)["job"])


def test_the_job_names_the_columns_roles_and_trains_as_written():
    job = init(out="jobs/fraud.yaml")
    assert (job.data.nodes.id, job.data.edges.src, job.data.edges.dst) == ("number", "payer", "payee")
    assert (job.task.type, job.task.label) == ("node_classification", "Class")
    assert job.model.ignore == ("blocked: yes",)
    assert job.train.epochs is None
    result = gm.train(gm.Job.load("jobs/fraud.yaml", ["train.max_steps=1"]), progress=False)
    assert [part.name for part in gm.load_model(result.model).description.encoders.nodes["node"].parts] == [
        ODD
    ]
    path = Path("jobs/fraud.yaml")
    assert "number, standardised: amount" in path.read_text()
    path.write_text(path.read_text().replace("# categories", "categories"))
    assert gm.Job.load(path).model.categories == (ODD,)


def test_options_override_guesses_that_come_from_a_sample(monkeypatch):
    monkeypatch.setattr(column_roles, "_SAMPLE_BYTES", 6000)
    job = init("--label", "amount", "--src", "payee")
    assert (job.task.type, job.data.edges.src, job.data.edges.dst) == ("edge_regression", "payee", "payer")


def test_with_no_label_the_job_predicts_links():
    pq.write_table(pq.read_table("accounts.parquet").select(["number"]), "accounts.parquet")
    assert init().task.type == "link_prediction"
    with pytest.raises(gm.InputError, match="exists already"):
        init()


def test_an_end_that_holds_other_ids_is_a_type_of_its_own():
    csv.write_csv(pa.table({"payer": range(1000, 1300), "shop": range(1250, 1550)}), "payments.csv")
    job = init("--id", "number", "--src", "payer", "--dst", "shop")
    graph = gm.import_graph(job.data, "graph")
    assert [(nodes.name, nodes.count) for nodes in graph.types] == [("node", 300), ("other", 300)]
    with pytest.raises(gm.InputError, match=r"If 'shop' holds another kind of node.*data\.edges\.dst_type"):
        gm.import_graph(gm.Job.load("job.yaml", ["data.edges.dst_type=node"]).data, "merged")


def test_numbered_items_are_not_taken_for_users_nor_ratings_for_either():
    rng = np.random.default_rng(0)
    user, item, stars = (rng.integers(count, size=900) for count in (200, 150, 5))
    csv.write_csv(pa.table({"user_id": user, "stars": stars, "sku": item}), "payments.csv")
    pq.write_table(pa.table({"user_id": range(200)}), "accounts.parquet")
    edges = init("--label", "stars").data.edges
    assert (edges.src, edges.dst, edges.src_type, edges.dst_type) == ("user_id", "sku", "node", "other")

    pq.write_table(pa.table({"sku": range(150)}), "accounts.parquet")
    with pytest.raises(gm.InputError, match="Name them with"):
        init(out="items.yaml")

    csv.write_csv(pa.table({"sku": item, "similar_sku": item[::-1]}), "payments.csv")
    assert init(out="items.yaml").data.edges.dst_type == "node"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--label", "amont"], "Did you mean 'amount'"),
        (["--id", "id"], "Name them with --id, --src and --dst"),
        (["--dst", "to"], "has no column 'to'"),
    ],
)
def test_what_cannot_be_found_is_refused_and_nothing_is_written(options, message):
    with pytest.raises(gm.InputError, match=message):
        init(*options)
    assert not Path("job.yaml").exists()
