"""Whole jobs, through `graphmill.train`."""

import statistics
from pathlib import Path
from typing import Any

import graphmill as gm
from benchmarks import workload
from benchmarks.synthetic import Shape, dataset
from graphmill.deploy.workspace import Workspace
from graphmill.storage.importer import import_tables
from graphmill.storage.sources import Data
from graphmill.trainer.gpu.placement import SLOT_BYTES, topology_bytes


def imported(work: Path, shape: Shape) -> gm.Graph:
    folder = dataset(work, shape)
    data = Data.model_validate({name: str(folder / f"{name}.parquet") for name in ("nodes", "edges")})
    return Workspace(work / "gpu").graph_of(data, import_tables)


def epoch_seconds(
    work: Path, graph: gm.Graph, model: str, precision: str, feature_share: float = 1
) -> tuple[float, int]:
    """Return an epoch's median time, sampling included, and its steps. The first epoch only warms up."""
    row_bytes = SLOT_BYTES + feature_share * 4 * workload.FEATURES
    graph_gb = None if feature_share == 1 else (topology_bytes(graph) + graph.num_nodes * row_bytes) / 1e9
    result = _train(work, graph, model, [workload.TRAIN_SHARE, 0, 0], 4, precision, graph_gb_per_gpu=graph_gb)
    return statistics.median(epoch["train_seconds"] for epoch in result.epochs[1:]), result.epochs[0]["steps"]


def accuracy(work: Path, graph: gm.Graph, model: str, gpus: int) -> float:
    result = _train(work, graph, model, [workload.TRAIN_SHARE, 0, 0.5], 2, "float32", gpus_per_worker=gpus)
    return result.metrics["test"]["accuracy"]


def _train(
    work: Path, graph: gm.Graph, model: str, split: list[float], epochs: int, precision: str, **resources: Any
) -> gm.Result:
    job = workload.job(model, split, epochs) | {"graph": str(graph), "resources": {"workers": 1} | resources}
    job["train"]["precision"] = precision
    return gm.train(job, workspace=work / "gpu", progress=False)
