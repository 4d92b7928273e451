import json
import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from graphs import command, communities, with_column, write_job

import graphmill as gm


def test_from_tables_to_predictions(graphmill):
    def document(*arguments):
        done = graphmill(*arguments, "--json")
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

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

    document("predict", result["model"], "--nodes", "n3, n40", "--memory", "1MiB", "--out", "some.parquet")
    assert sorted(pq.read_table("some.parquet")["id"].to_pylist()) == ["n3", "n40"]
    with pytest.raises(gm.InputError, match="can `predict` or `embed`"):
        gm.score("perdict", result["model"], "other.parquet")
    with pytest.raises(gm.InputError, match="Import tables with"):
        gm.load_model(result["model"]).predict(communities())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["info", "nowhere"], "no graph at"),
        (["import", "--out", "g"], "either a job file"),
        (["import", "--edges", "e.csv", "--out", "g", "--unknown-nodes", "keep"], "unknown_nodes"),
        (["train", "absent.yaml"], "absent.yaml cannot be read"),
        (["predict", "nothing", "--out", "p.parquet"], "neither a model's folder"),
        (["predict", "m", "--out", "p.csv"], "written as Parquet"),
        (["predict", "m", "--out", "p.parquet", "--memory", "3"], "a size such as 3GiB"),
    ],
)
def test_bad_input_exits_with_2_and_one_line(arguments, message, graphmill):
    done = graphmill(*arguments, "--json")
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert message in done.stderr
    assert not list(Path().iterdir())


def test_an_infinite_score_is_still_json(graphmill):
    tables = with_column(communities(30), "split", ["train", "val", "test"] * 10)
    job = write_job(with_column(tables, "label", [1, 2, 1e200, *[3.0] * 27]), "train: {epochs: 1}")
    with pytest.warns(RuntimeWarning):
        done = graphmill("train", job, "task.type=node_regression", "--json")
    assert json.loads(done.stdout)["metrics"]["test"]["rmse"] == "Infinity"


def test_help_loads_no_heavy_library():
    done = command("--help", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    loaded = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "typer" in loaded
    assert not loaded & {"torch", "numba", "numpy", "pyarrow", "pydantic", "ray"}


def test_the_version_is_the_projects(graphmill):
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    assert graphmill("--version").stdout == f"graphmill {project['version']}\n"


def test_every_public_name_loads():
    assert all(getattr(gm, name) for name in gm.__all__)


def test_kernels_compile_once_and_outside_the_install(tmp_path):
    script = "from graphmill.samplers.kernels import _number, np, relabel\nrelabel(np.arange(3), 3)\n"
    script += "print(len(_number.stats.cache_hits))"
    environment = os.environ | {"GRAPHMILL_CACHE": str(tmp_path)}
    hits = [int(subprocess.check_output([sys.executable, "-c", script], env=environment)) for _ in range(2)]
    assert hits == [0, 1]
    assert list(tmp_path.rglob("*.nbc"))
