"""The graphmill side of the cases on links and on whole graphs."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks import molecules, workload
from benchmarks.ours import Graphmill
from benchmarks.process import Measurement


def link_step(ours: Graphmill) -> Measurement:
    layers = f"sampler.fanout={workload.LINK_FANOUT}", f"model.layers={len(workload.LINK_FANOUT)}"
    return ours.short_epochs(
        "sage", "task.type=link_prediction", *layers, rows=ours.shape.edges, batches=15.2
    )


def graph_epoch(ours: Graphmill) -> Measurement:
    features, edges, labels = zip(*molecules.molecules(), strict=True)
    firsts = np.cumsum([0, *map(len, features)])
    src, dst = np.hstack([pairs + first for pairs, first in zip(edges, firsts, strict=False)])
    tables = {
        "nodes": {
            "id": np.arange(firsts[-1]),
            "graph_id": np.repeat(np.arange(len(labels)), np.diff(firsts)),
            "features": pa.FixedSizeListArray.from_arrays(np.vstack(features).ravel(), molecules.ATOMS),
        },
        "edges": {"src": src, "dst": dst},
        "graphs": {"graph_id": np.arange(len(labels)), "label": labels},
    }
    for name, columns in tables.items():
        pq.write_table(pa.table(columns), ours.folder / f"{name}.parquet")
    job = {
        "data": {name: f"{name}.parquet" for name in tables},
        "task": {"type": "graph_classification", "split": [1, 0, 0]},
        "sampler": {"batch_size": molecules.BATCH_SIZE},
        "model": {"type": "gin", "layers": molecules.LAYERS, "hidden": molecules.HIDDEN},
        "train": {"epochs": 6},
    }
    whole, result = ours.train(job)
    return replace(whole, seconds=float(np.mean([epoch["train_seconds"] for epoch in result["epochs"][1:]])))
