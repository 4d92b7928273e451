"""The graphmill side of the cases with types: the same graph, with its even and odd nodes told apart."""

import json
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import yaml

from benchmarks import workload
from benchmarks.ours import Graphmill
from benchmarks.process import Measurement
from benchmarks.synthetic import dataset

SAMPLER = {"batch_size": workload.BATCH_SIZE, "fanout": workload.TYPED_FANOUT}
TASK = {"type": "node_classification", "node_type": workload.TYPES[0]}


def sampling(ours: Graphmill) -> Measurement:
    script = ["benchmarks.sample_batches", _graph(ours), json.dumps(SAMPLER), "relabelled", json.dumps(TASK)]
    whole, seconds = ours.run(sys.executable, "-m", *script)
    return replace(whole, seconds=seconds)


def step(ours: Graphmill) -> Measurement:
    settings = {
        "graph": _graph(ours),
        "task.node_type": TASK["node_type"],
        "sampler.fanout": SAMPLER["fanout"],
    }
    overrides = (f"{name}={value}" for name, value in settings.items())
    return ours.short_epochs("sage", *overrides, rows=ours.shape.nodes // 2, batches=10.2)


def _graph(ours: Graphmill) -> Path:
    folder = ours.folder / "typed"
    if not folder.exists():
        folder.mkdir()
        (folder / "job.yaml").write_text(
            yaml.safe_dump({"data": _write_tables(dataset(ours.work, ours.shape), folder)})
        )
        ours.command("import", folder / "job.yaml", "--out", folder / "graph")
    return folder / "graph"


def _write_tables(source: Path, folder: Path) -> dict:
    nodes, edges = (pq.read_table(source / f"{name}.parquet") for name in ("nodes", "edges"))
    data = {"nodes": [], "edges": []}
    for parity, name in enumerate(workload.TYPES):
        pq.write_table(nodes.filter(nodes["id"].to_numpy() % 2 == parity), folder / f"{name}.parquet")
        data["nodes"].append({"type": name, "path": f"{name}.parquet"})
    src, dst = (column.to_numpy() for column in edges.columns)
    src, dst = np.where(src % 2 > dst % 2, [dst, src], [src, dst])
    for first, second in [(0, 0), (0, 1), (1, 1)]:
        own, ends = (src % 2 == first) & (dst % 2 == second), [workload.TYPES[first], workload.TYPES[second]]
        pq.write_table(
            edges.from_pydict({"src": src[own], "dst": dst[own]}), folder / f"{first}{second}.parquet"
        )
        roles = {"relation": "_".join(ends), "src_type": ends[0], "dst_type": ends[1]}
        data["edges"].append(roles | {"path": f"{first}{second}.parquet"})
    return data
