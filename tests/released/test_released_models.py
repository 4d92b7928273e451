"""Bundles and checkpoints that a release wrote must give the same results for ever.

Run this file to store those of a new format. It never rewrites a stored one, and neither should you.
"""

import datetime
import json
import shutil
import tempfile
from contextlib import chdir
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pyarrow as pa
import pytest
from safetensors import safe_open
from safetensors.torch import load_file, save_file

import graphmill as gm
from graphmill.trainer import bundle, checkpoint, loop
from graphmill.trainer.features.tokens import Words
from graphmill.trainer.problem import Problem
from graphmill.trainer.team import Team

HERE = Path(__file__).absolute().parent
N = np.arange(24)  # the tables come from arithmetic, since a library's random streams may change
SPLIT = np.array(["train", "train", "train", "val", "train", "test"])[N % 6]
BUNDLE_FORMAT = bundle.Description.model_fields["format"].default


def every_kind_of_column():
    columns = {
        "age": pa.array(N * 7 % 11 * 1.5, mask=N % 5 == 0),
        "is_new": N % 3 == 0,
        "joined": [datetime.datetime(2020, 1, 1) + datetime.timedelta(hours=31 * int(i)) for i in N],
        "place": [[float(np.sin(i)), float(np.cos(2 * i))] for i in N],
        "plan": np.array(["free", "paid", "trial"])[N * N % 3],
        "likes": [["tea", "jazz", "golf"][: i % 4] for i in N],
        "note": [f"Word{i % 7}, and word{i % 5}!" for i in N],
    }
    nodes = pa.table(
        {"id": [f"n{i}" for i in N], "label": np.where(N % 4, "stays", "leaves"), "split": SPLIT}
    )
    for name, values in columns.items():
        nodes = nodes.append_column(name, pa.array(values))
    edges = pa.table({"src": nodes["id"], "dst": nodes["id"].take((5 * N + 1) % 24)})
    return {
        "data": {"nodes": {"table": nodes, "features": list(columns)}, "edges": edges},
        "task": {"type": "node_classification"},
        "model": {"type": "sage", "layers": 2},
    }


def types_times_and_learned_rows():
    buys = pa.table({"src": [f"u{i % 5}" for i in N], "dst": N * 5 % 7, "time": N, "stars": N * 3 % 5 + 1.0})
    items = pa.table({"id": range(7), "price": np.arange(7) ** 2})
    roles = {"relation": "buys", "src_type": "user", "dst_type": "item", "time": "time", "features": []}
    return {
        "data": {
            "nodes": [{"type": "item", "table": items, "features": ["price"]}],
            "edges": [roles | {"table": buys}],
        },
        "task": {"type": "link_prediction", "split": "time", "ranked_against": 2},
        "model": {"type": "gat", "layers": 1, "heads": 1},
        "sampler": {"fanout": [-1]},
    }


def collection():
    nodes = pa.table({"id": np.arange(72), "graph_id": N.repeat(3), "mass": np.arange(72) * 5 % 13})
    edges = pa.table({"src": 3 * N, "dst": 3 * N + 1 + N % 2, "length": N % 7})
    graphs = pa.table({"graph_id": N, "label": N * 11 % 17 * 1.0, "split": SPLIT, "heat": N % 5})
    tables = {"nodes": (nodes, "mass"), "edges": (edges, "length"), "graphs": (graphs, "heat")}
    return {
        "data": {name: {"table": table, "features": [column]} for name, (table, column) in tables.items()},
        "task": {"type": "graph_regression", "readout": "sum"},
        "model": {"type": "gin", "layers": 1, "dropout": 0, "input_dropout": 0},
        "sampler": {"batch_size": 24},
    }


JOBS = {"nodes": every_kind_of_column, "links": types_times_and_learned_rows, "graphs": collection}


def job_and_graph(name):
    settings = JOBS[name]()
    settings["model"]["hidden"] = 4
    settings["train"] = {"epochs": 4, "patience": 4, "lr": 0.05, "weight_decay": 0, "checkpoint_seconds": 0}
    job = gm.Job(**settings)
    return job, gm.import_graph(job.data, name)


def predictions(model, graph):
    """Return the columns, in an order that does not depend on how the nodes were numbered."""
    table = model.predict(graph)
    return table.sort_by([(name, "ascending") for name in table.column_names[:2]]).to_pydict()


def losses_from(path):
    """Train on a copy of a checkpoint. Every step takes all the graphs, so nothing is random."""
    job, graph = job_and_graph("graphs")
    outcome = loop.fit(Problem.prepare(graph, job), Team(), Path(shutil.copy(path, "resumed")))
    return [[epoch.loss, epoch.val["loss"]] for epoch in outcome.position.finished]


@pytest.mark.parametrize(
    "folder", sorted(HERE.glob("bundle-*/*")), ids=lambda path: "/".join(path.parts[-2:])
)
def test_a_stored_bundle_predicts_what_it_did(folder):
    found = predictions(gm.load_model(folder), job_and_graph(folder.name)[1])
    expected = json.loads((folder / "predictions.json").read_text())
    assert found == {name: pytest.approx(values, abs=1e-4) for name, values in expected.items()}


@pytest.mark.parametrize("folder", sorted(HERE.glob("checkpoint-*")), ids=lambda path: path.name)
def test_a_stored_checkpoint_trains_on_as_it_did(folder):
    expected = json.loads((folder / "losses.json").read_text())
    np.testing.assert_allclose(losses_from(folder / "checkpoint.safetensors"), expected, atol=1e-4)


def test_a_newer_bundle_asks_for_an_upgrade():
    folder = shutil.copytree(HERE / f"bundle-{BUNDLE_FORMAT}" / "nodes", Path("newer"))
    (folder / "model.json").write_text(json.dumps({"format": BUNDLE_FORMAT + 1}))
    with pytest.raises(gm.InputError, match=r"has format \d+, .* Upgrade graphmill"):
        gm.load_model(folder)


def test_a_newer_checkpoint_asks_for_an_upgrade_and_another_networks_is_refused():
    stored = HERE / f"checkpoint-{checkpoint.FORMAT}" / "checkpoint.safetensors"
    with safe_open(stored, "pt") as file:
        save_file(load_file(stored), "newer", file.metadata() | {"format": str(checkpoint.FORMAT + 1)})
    with pytest.raises(gm.InputError, match=r"has format \d+, .* Upgrade graphmill"):
        checkpoint.read_checkpoint(Path("newer"))
    job, graph = job_and_graph("nodes")
    with pytest.raises(gm.InputError, match="is of another network"):
        loop.fit(Problem.prepare(graph, job), Team(), Path(shutil.copy(stored, "other")))


def store_bundles(home):
    for name in JOBS:
        job, graph = job_and_graph(name)
        with patch.object(Words, "fit", lambda name, values: Words(name=name, flags=8)):  # to keep it small
            model = gm.load_model(gm.train(job, progress=False).model)
        replace(model, description=model.description.model_copy(update={"graph": name})).save(home / name)
        (home / name / "predictions.json").write_text(json.dumps(predictions(model, graph)))


def store_checkpoint(home):
    job, graph = job_and_graph("graphs")
    # Another seed than the test's, whose results must then come from the file.
    halfway = job.model_copy(update={"train": job.train.model_copy(update={"epochs": 2, "seed": 1})})
    loop.fit(Problem.prepare(graph, halfway), Team(), home / "checkpoint.safetensors")
    (home / "losses.json").write_text(json.dumps(losses_from(home / "checkpoint.safetensors")))


if __name__ == "__main__":
    stores = {f"bundle-{BUNDLE_FORMAT}": store_bundles, f"checkpoint-{checkpoint.FORMAT}": store_checkpoint}
    for name, store in stores.items():
        if not (home := HERE / name).exists():
            with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
                store(home)
