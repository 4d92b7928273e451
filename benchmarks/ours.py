"""The graphmill side of each case, through the commands that a user would type."""

import json
import shutil
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml

from benchmarks import workload
from benchmarks.growth import write_change
from benchmarks.process import Failed, Measurement, run
from benchmarks.synthetic import TINY, Shape, dataset, preload_tables

# Splits come from a hash, so their sizes vary. Aim just past 20 batches, to keep the short last one small.
BATCHES_PER_EPOCH = 20.4
HELD_OUT_NODES = 40  # evaluation is not timed, so keep it short


class Graphmill:
    """Measures graphmill on one data set. Cases share the imported graph and the trained models."""

    def __init__(self, work: Path, shape: Shape) -> None:
        self.work = work
        self.shape = shape
        self.folder = work / "graphmill" / "run"
        self.cache = work / "graphmill" / "cache"
        self.graphs: dict[Shape, Path] = {}
        self.bundles: dict[str, str] = {}
        self.imports: dict[Shape, Measurement] = {}
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir(parents=True)
        # Working copies are part of an import's cost. Kernels, compiled once per install, are not.
        shutil.rmtree(self.cache / "graphs", ignore_errors=True)

    def import_tables(self) -> Measurement:
        """The whole process, working copy included. Must come before any case that needs the graph."""
        self._graph(TINY)  # compiles the kernels
        preload_tables(dataset(self.work, self.shape))
        return self.imports.get(self.shape) or self._import(self.shape)

    def append(self) -> Measurement:
        """The whole process. Must come after every other case, since it changes the graph."""
        for shape in (TINY, self.shape):  # the first compiles the kernels
            change = write_change(dataset(self.work, shape), shape, self.folder)
            tables = ["--nodes", change["nodes"], "--edges", change["edges"]]
            whole, _ = self.command("append", self._graph(shape), *tables)
        return whole

    def sampling(self, sampler: str, work: str) -> Measurement:
        settings = json.dumps(workload.sampler(sampler, self.shape.nodes))
        script = ["benchmarks.sample_batches", self._graph(self.shape), settings]
        whole, seconds = self.run(sys.executable, "-m", *script, work)
        return replace(whole, seconds=seconds)

    def step(self, model: str) -> Measurement:
        whole, result = self._train(model, epochs=3)
        return _per_step(whole, result)

    def short_epochs(
        self, model: str, *overrides: str, rows: int | None = None, batches: float = 5.2
    ) -> Measurement:
        """For slow steps: two epochs of a few batches, drawn from `rows` nodes or edges."""
        share = batches * workload.BATCH_SIZE / (rows or self.shape.nodes)
        return _per_step(*self.train(workload.job(model, [share, 0, 0], epochs=2), *overrides))

    def subgraph_step(self, sampler: str) -> Measurement:
        """A subgraph's cost depends on its share of training nodes, so that is the same as the peers'."""
        job = workload.job("sage", [workload.TRAIN_SHARE, *[HELD_OUT_NODES / self.shape.nodes] * 2], epochs=1)
        job["sampler"] = workload.sampler(sampler, self.shape.nodes)
        for steps in (1, 40):  # the first run caches the kernels, and the clusters or normalisers
            whole, result = self.train(job, f"train.max_steps={steps}")
        (epoch,) = result["epochs"]
        return replace(whole, seconds=epoch["train_seconds"] / epoch["steps"])

    def steps_on(self, env: dict[str, str], resources: dict[str, Any]) -> tuple[Measurement, Any]:
        """Return the second epoch on a cluster. Traffic is per step, so its short last batch is left out."""
        job = workload.job(
            "sage", [BATCHES_PER_EPOCH * workload.BATCH_SIZE / self.shape.nodes, 0, 0], epochs=2
        )
        steps = f"train.max_steps={2 * int(BATCHES_PER_EPOCH) + 1}"
        whole, result = self.train(job | {"resources": resources}, steps, env=env)
        return whole, result["epochs"][1]

    def tables_to_model(self) -> Measurement:
        """The whole process, with no graph and no working copy at its start."""
        settings = workload.FASTEST["graphmill"]
        for shape in (TINY, self.shape):  # the first compiles the kernels
            preload_tables(folder := dataset(self.work, shape))
            tables = {name: str(folder / f"{name}.parquet") for name in ("nodes", "edges")}
            job = {
                "data": tables | {"clusters": 1},  # ordering the nodes would cost more than so few steps gain
                "task": "node_classification",
                "sampler": {name: settings[name] for name in ("fanout", "batch_size")},
                "model": {"hidden": settings["hidden"], "dropout": 0},
                "train": {"max_steps": settings["steps"], "lr": settings["lr"], "weight_decay": 0},
            }
            whole, result = self.train(job)
        if (accuracy := result["metrics"]["val"]["accuracy"]) < workload.ACCURACY_GOAL:
            raise Failed(f"its validation accuracy is only {accuracy:.4f}")
        return whole

    def train(
        self, job: dict[str, Any], *overrides: str, env: dict[str, str] | None = None
    ) -> tuple[Measurement, Any]:
        path = self.folder / "job.yaml"
        path.write_text(
            yaml.safe_dump(job if "data" in job else job | {"graph": str(self._graph(self.shape))})
        )
        return self.command("train", path, *overrides, env=env)

    def inference(self) -> Measurement:
        """The whole process, from start-up to the written Parquet file."""
        if "sage" not in self.bundles:
            self._train("sage", epochs=1)
        self._predict(TINY)  # compiles the kernels
        return self._predict(self.shape)

    def _graph(self, shape: Shape) -> Path:
        if shape not in self.graphs:
            self._import(shape)
        return self.graphs[shape]

    def _import(self, shape: Shape) -> Measurement:
        data = dataset(self.work, shape)
        graph = self.folder / f"graph-{data.name}"
        tables = ["--nodes", data / "nodes.parquet", "--edges", data / "edges.parquet"]
        options = ["--clusters", 8] if shape == TINY else []  # too small to be clustered otherwise
        whole, _ = self.command("import", *tables, "--out", graph, *options)
        self.graphs[shape], self.imports[shape] = graph, whole
        return whole

    def _train(self, model: str, epochs: int) -> tuple[Measurement, Any]:
        split_sizes = [BATCHES_PER_EPOCH * workload.BATCH_SIZE, HELD_OUT_NODES, HELD_OUT_NODES]
        job = workload.job(model, [n / self.shape.nodes for n in split_sizes], epochs)
        whole, result = self.train(job)
        self.bundles[model] = result["model"]
        return whole, result

    def _predict(self, shape: Shape) -> Measurement:
        graph = self._graph(shape)
        out = self.folder / f"predictions-{graph.name}.parquet"
        return self.command("predict", self.bundles["sage"], "--graph", graph, "--out", out)[0]

    def command(self, *arguments: object, env: dict[str, str] | None = None) -> tuple[Measurement, Any]:
        return self.run(Path(sys.executable).with_name("graphmill"), *arguments, "--json", env=env)

    def run(self, *command: object, env: dict[str, str] | None = None) -> tuple[Measurement, Any]:
        own = {
            "GRAPHMILL_CACHE": str(self.cache),
            "GRAPHMILL_WORKSPACE": str(self.folder / "workspace"),
            "CUDA_VISIBLE_DEVICES": "",  # the peers are CPU builds
        }
        whole, output = run(command, own | (env or {}))
        return whole, json.loads(output)


def _per_step(whole: Measurement, result: Any) -> Measurement:
    timed = result["epochs"][1:]  # the first compiles kernels and touches pages for the first time
    # Each epoch's short last batch adds to the time but not to the count.
    full_steps = sum(epoch["steps"] - 1 for epoch in timed)
    return replace(whole, seconds=sum(epoch["train_seconds"] for epoch in timed) / full_steps)
