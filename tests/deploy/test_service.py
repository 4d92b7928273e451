"""A real Ray head with token authentication, and a workspace in S3."""

import io
import json
import os
import socket
import zipfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from graphs import command, communities, write_job

import graphmill as gm
from benchmarks.testbed import RayCluster
from graphmill.deploy.parcel import pack
from graphmill.deploy.workspace import Workspace

MODEL = """
import torch

class Mean(torch.nn.Module):
    def __init__(self, inputs, hidden, outputs):
        super().__init__()
        self.linear = torch.nn.Linear(inputs, outputs)

    def forward(self, batch):
        from graphmill.trainer import ops

        x = self.linear(batch.x)
        for block in batch.blocks:
            x = ops.aggregate(x, block)
        return x
"""


@pytest.fixture(scope="module")
def cluster(s3_server):
    with RayCluster(s3_server.environment, jobs_api=True, num_cpus=1) as cluster:
        yield cluster


@pytest.fixture
def client(cluster, s3, monkeypatch):
    monkeypatch.setenv("RAY_AUTH_TOKEN", cluster.environment["RAY_AUTH_TOKEN"])
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setenv("RAY_ADDRESS", f"127.0.0.1:{deaf.getsockname()[1]}")  # Ray's own client prefers it
        yield gm.Client(cluster.jobs_url, s3)


def test_from_submission_through_ticks_to_a_rollback(client, s3):
    tables, graph, home = communities(), f"{s3}/graph $HOME;x", Workspace(s3)
    nodes, edges = tables["nodes"], tables["edges"]
    gm.import_graph({"nodes": nodes, "edges": edges[:3000]}, graph)
    Path("travelling.py").write_text(MODEL)
    model = {"type": "travelling:Mean", "path": "."}
    settings = {"train": {"epochs": 15, "lr": 0.05}, "resources": {"workers": 1}}
    job = gm.Job(name="papers", graph=graph, task="node_classification", model=model, **settings)

    run = client.submit(job, key="monday")
    assert client.submit(job, key="monday").id == run.id
    lines = list(run.follow())
    assert lines[-1] == "papers@1 is promoted: no version was promoted before it"
    assert gm.Client(client.address, s3).run(run.id).wait().metrics["test"]["accuracy"] > 0.85
    assert json.loads(command("runs", "logs", run.id, "--workspace", s3, "--json").stdout)["lines"] == lines

    scheduler = gm.Scheduler(s3)
    scheduler.add(job, "0 3 * * *", address=client.address)
    gm.append(graph, edges=edges[3000:])
    assert scheduler.trigger("papers").status == "promoted"
    spoiled = np.random.default_rng(0).permutation(nodes["label"].to_pylist())
    gm.append(graph, nodes=pa.table({"id": nodes["id"], "label": spoiled}))
    assert scheduler.trigger("papers").status == "not promoted"
    records = home.records()
    assert [(record.graph_version, record.started_from) for record in records] == [(1, None), (2, 1), (3, 2)]
    assert (
        json.loads(command("models", "rollback", "papers", "--workspace", s3, "--json").stdout)["version"]
        == 1
    )

    stored = b"".join(path.read_bytes() for path in home.path.glob("**/*"))
    assert not [
        name for name in ("RAY_AUTH_TOKEN", "AWS_SECRET_ACCESS_KEY") if os.environ[name].encode() in stored
    ]


def test_a_stopped_run_is_interrupted(client, s3, monkeypatch):
    gm.import_graph(communities(), f"{s3}/graph")
    endless = {"train": {"epochs": 10**6, "patience": 10**6}, "resources": {"workers": 1}}
    with monkeypatch.context() as patch:  # as if the cluster were replaced before they began
        patch.setattr(gm.Client, "_start", lambda *arguments: None)
        job = {"graph": f"{s3}/graph", "task": "node_classification"} | endless
        unstarted, started = client.submit(job), client.submit(job)
    next(line for line in started.follow() if line.startswith("Run "))
    for run in (unstarted, started):
        run.stop()
        with pytest.raises(gm.GraphmillError, match="interrupted"):
            run.wait(timeout=120)
    assert unstarted.logs() == ""


def test_resuming_on_a_cluster_spoils_no_record(client, s3):
    name = gm.train(write_job(communities(30), "train: {epochs: 1}"), workspace=s3, progress=False).run
    run = Workspace(s3).run(name)
    finished = run.read()
    assert (client.send(name).status(), run.read()) == ("finished", finished)

    run.write(failed := finished.model_copy(update={"status": "failed"}))
    with pytest.raises(gm.InputError, match="unknown key 'worker'"):
        client.send(name, ["resources.worker=2"])
    assert run.read() == failed


def test_a_wrong_token_is_refused(client, s3):
    with pytest.raises(gm.InputError, match=r"refused the token\. Set RAY_AUTH_TOKEN"):
        gm.Client(client.address, s3, token="0" * 64).submit(write_job(communities()))
    assert Workspace(s3).records() == []


def test_a_path_that_the_cluster_cannot_see_is_refused_before_a_run_exists(client, s3, monkeypatch):
    job, start = gm.Job.load(write_job(communities())), gm.Client._start
    monkeypatch.setattr(gm.Client, "_start", lambda *a: Path("edges.parquet").unlink() or start(*a))
    with pytest.raises(gm.InputError, match=r"cannot see .*edges\.parquet"):
        client.submit(job)
    with pytest.raises(gm.InputError, match="in memory"):
        client.submit({"data": communities(), "task": "node_classification"})
    assert Workspace(s3).records() == []


def test_only_python_sources_travel():
    for name in ("net/layers.py", "net/weights.bin", ".env", "env/pyvenv.cfg", "env/lib.py", ".hidden/x.py"):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).touch()
    job = gm.Job(graph="g", task="node_classification", model={"type": "net.layers:Net", "path": "."})
    names = zipfile.ZipFile(io.BytesIO(pack(job.model))).namelist()
    assert [name for name in names if not name.startswith("graphmill/")] == ["net/layers.py"]
    assert "graphmill/deploy/entry.py" in names
