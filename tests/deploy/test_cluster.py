"""One Ray cluster of two nodes, each with its own cache, and a workspace in S3."""

import json
import subprocess
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from graphs import COMMAND, command, communities, write_job

import graphmill as gm
from benchmarks.testbed import RayCluster
from graphmill.common.files import locate
from graphmill.storage.working_copy import map_arrays

JOB = """
model: {hidden: 16, dropout: 0}
sampler: {batch_size: 64, fanout: [5, 5]}
train: {epochs: 15, patience: 15, lr: 0.02, checkpoint_seconds: 0}
"""


@pytest.fixture(scope="module")
def cluster(s3_server):
    with RayCluster(s3_server.environment) as cluster:
        for _ in range(2):
            cluster.add_node(
                memory=100_000
            )  # too little for the features, or for half of them with the edges
        yield cluster


def train_on(cluster, workspace, *overrides, fault=None):
    """Return the result, and the log. `fault` strikes once the workers have saved a checkpoint."""
    job = write_job(communities(width=32), JOB)
    arguments = [job, "data.memory=256KiB", f"resources.address={cluster.address}", *overrides]
    with Path("log").open("w") as log:
        driver = subprocess.Popen(
            [*COMMAND, "train", *arguments, "--workspace", workspace, "--json"],
            env=cluster.environment,
            stdout=subprocess.PIPE,
            stderr=log,
        )
        while fault and driver.poll() is None and not locate(workspace).glob("runs/*/checkpoint.*"):
            time.sleep(0.02)
        if fault:
            fault()
        output, _ = driver.communicate()
    assert driver.returncode == 0, Path("log").read_text()
    return json.loads(output), Path("log").read_text()


def assert_trained_as_one_worker(result):
    alone = gm.train("job.yaml", progress=False)
    losses = [epoch["loss"] for epoch in result["epochs"]]
    assert losses == pytest.approx([epoch["loss"] for epoch in alone.epochs], rel=0.02, abs=1e-3)
    assert result["metrics"]["test"]["accuracy"] == pytest.approx(
        alone.metrics["test"]["accuracy"], abs=0.015
    )
    assert alone.metrics["test"]["accuracy"] > 0.9


def feature_rows(cache):
    files = cache.glob("graphs/*matrix-*/data.arrow")
    return sorted(len(map_arrays(pa.py_buffer(path.read_bytes()))[0]) // 32 for path in files)


def test_a_sharded_run_trains_and_predicts_as_one_worker_does_and_no_node_holds_all(cluster, s3):
    result, log = train_on(cluster, s3)
    assert "Placement: sharded_edges, with 2 workers on 2 machines" in log
    assert "remote rows" in log
    assert_trained_as_one_worker(result)

    options = ["--address", cluster.address, "--out", f"{s3}/out", "--workspace", s3]
    done = command("predict", "job", *options, env=cluster.environment)
    assert done.returncode == 0, done.stderr
    files = locate(f"{s3}/out").glob("**/*")
    assert [path.name for path in files] == [
        "_SUCCESS",
        "worker-0000-00000.parquet",
        "worker-0001-00000.parquet",
    ]
    table = pa.concat_tables(pq.read_table(pa.BufferReader(path.read_bytes())) for path in files[1:])
    expected = gm.load_model(result["model"]).predict()
    assert table.select(["id", "prediction"]).equals(expected.select(["id", "prediction"]))
    np.testing.assert_allclose(table.columns[2:], expected.columns[2:], atol=1e-5)

    assert [set(feature_rows(cache)) for cache in cluster.nodes] == [{300}, {300}]
    assert feature_rows(cluster.driver_cache) == []


@pytest.mark.parametrize(
    ("override", "variables", "message"),
    [
        ("resources.workers=3", {}, "3 workers of 1 CPUs, but the cluster has room for 2"),
        ("resources.workers=2", {"RAY_AUTH_TOKEN": "0" * 64}, "token was not accepted"),
    ],
)
def test_what_a_cluster_cannot_give_is_refused(cluster, override, variables, message):
    arguments = [write_job(communities()), f"resources.address={cluster.address}", override]
    done = command("train", *arguments, env=cluster.environment | variables)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert message in done.stderr


def test_a_replicated_run_goes_on_without_a_lost_machine(cluster, s3):
    settings = ["resources.placement=replicated", "resources.workers=[1, 2]"]
    result, log = train_on(cluster, s3, *settings, fault=lambda: cluster.kill_node(next(iter(cluster.nodes))))
    assert log.index("Starting 2 workers") < log.index("Restarting: ") < log.index("Starting 1 worker ")
    assert_trained_as_one_worker(result)
    assert 600 in feature_rows(*cluster.nodes)
