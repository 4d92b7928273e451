import json
import os
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from graphs import command, communities, train, write_job

import graphmill as gm


def document(*arguments):
    done = command(*arguments, "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_from_tables_to_predictions():
    write_job(communities())
    document("import", "job.yaml", "--out", "graph")
    info = document("info", "graph")
    assert (info["nodes"], info["edges"] + info["collapsed_edges"], info["version"]) == (600, 3600, 1)

    Path("papers.yaml").write_text("graph: graph@1\ntask: {type: node_classification}")
    result = document("train", "papers.yaml", "train.epochs=20", "--workspace", "home")
    assert result["metrics"]["test"]["accuracy"] > 0.9
    assert {"epoch", "steps", "train_seconds", "loss"} <= set(result["epochs"][0])
    assert document("predict", "papers", "--workspace", "home", "--out", "p.parquet")["rows"] == 600
    assert document("embed", result["model"], "--graph", result["graph"], "--out", "e.parquet")["rows"] == 600
    assert pq.read_table("p.parquet").equals(gm.load_model(result["model"]).predict())
    assert document("runs", "show", result["run"], "--workspace", "home")["status"] == "finished"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["info", "nowhere"], "no graph at"),
        (["import", "--out", "g"], "either a job file"),
        (["import", "--edges", "e.csv", "--out", "g", "--unknown-nodes", "keep"], "unknown_nodes"),
        (["train", "absent.yaml"], "absent.yaml cannot be read"),
        (["predict", "nothing", "--out", "p.parquet"], "neither a model's folder"),
    ],
)
def test_bad_input_exits_with_2_and_one_line(arguments, message):
    done = command(*arguments, "--json")
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert message in done.stderr
    assert not list(Path().iterdir())


def test_help_loads_no_heavy_library():
    done = command("--help", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    loaded = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "typer" in loaded
    assert not loaded & {"torch", "numba", "numpy", "pyarrow", "pydantic", "ray"}


def test_every_public_name_loads():
    assert all(getattr(gm, name) for name in gm.__all__)


def test_kernels_compile_once_and_outside_the_install(tmp_path):
    script = "from graphmill.samplers.kernels import _number, np, relabel\nrelabel(np.arange(3), 3)\n"
    script += "print(len(_number.stats.cache_hits))"
    environment = os.environ | {"GRAPHMILL_CACHE": str(tmp_path)}
    hits = [int(subprocess.check_output([sys.executable, "-c", script], env=environment)) for _ in range(2)]
    assert hits == [0, 1]
    assert list(tmp_path.rglob("*.nbc"))


def test_on_the_demo_the_graph_clearly_beats_the_features_alone():
    job = document("demo")["job"]
    alone = gm.train(gm.Job.load(job, ["data.edges.path=no_transfers.parquet"]), progress=False)
    assert gm.train(job, progress=False).metrics["test"]["roc_auc"] > alone.metrics["test"]["roc_auc"] + 0.15


def test_predict_takes_some_nodes():
    model = train(communities(), train={"epochs": 1}).model
    assert command("predict", model, "--nodes", "n3, n40", "--out", "some.parquet").returncode == 0
    assert sorted(pq.read_table("some.parquet")["id"].to_pylist()) == ["n3", "n40"]
