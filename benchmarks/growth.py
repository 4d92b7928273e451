"""A graph that grows by 1 %: the cost of the append, and the steps that a warm start then needs.

`python -m benchmarks append` times the first. `python -m benchmarks.growth` counts the second.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import graphmill as gm
from benchmarks import workload
from benchmarks.synthetic import SCALES, TINY, Shape, dataset

SHAPES = SCALES | {"tiny": TINY}


def write_change(data: Path, shape: Shape, folder: Path) -> dict[str, Path]:
    """New nodes are noisy twins of old ones, with their labels. Each links to its twin's neighbours."""
    rng, count = np.random.default_rng(1), shape.nodes // 100
    twins, ids = np.sort(rng.choice(shape.nodes, count, replace=False)), shape.nodes + np.arange(count)
    features, labels, offsets, neighbours = (
        np.load(data / f"{name}.npy", mmap_mode="r")
        for name in ("features", "labels", "offsets", "neighbors")
    )
    noisy = (features[twins] + rng.standard_normal((count, workload.FEATURES), np.float32)) / np.float32(
        2**0.5
    )
    vectors = pa.FixedSizeListArray.from_arrays(noisy.ravel(), workload.FEATURES)
    nodes = pa.table({"id": ids, "features": vectors, "label": labels[twins]})
    new = rng.integers(count, size=shape.edges // 100)
    places = offsets[twins[new]] + rng.random(len(new)) * np.diff(offsets)[twins[new]]
    edges = pa.table(
        {"src": ids[new], "dst": neighbours[places.astype(np.int64).clip(0, len(neighbours) - 1)]}
    )
    for name, table in {"nodes": nodes, "edges": edges}.items():
        pq.write_table(table, folder / f"more-{name}.parquet")
    return {name: folder / f"more-{name}.parquet" for name in ("nodes", "edges")}


def steps_to(accuracy: float, result: "gm.Result") -> int | None:
    steps = np.cumsum([epoch["steps"] for epoch in result.epochs])
    reached = [epoch["val"]["accuracy"] >= accuracy for epoch in result.epochs]
    return int(steps[reached.index(True)]) if any(reached) else None


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.growth", description=__doc__)
    parser.add_argument("--scale", choices=SHAPES, default="full")
    parser.add_argument("--work", type=Path, default=Path(__file__).parent / "work")
    args = parser.parse_args()
    data = dataset(args.work.resolve(), shape := SHAPES[args.scale])
    with tempfile.TemporaryDirectory(dir=args.work) as folder:
        graph = gm.import_graph(
            {name: data / f"{name}.parquet" for name in ("nodes", "edges")}, f"{folder}/graph"
        )
        # Short epochs, since accuracy is read only at their ends.
        split = [min(0.5, 10 * workload.BATCH_SIZE / shape.nodes), min(0.2, 2000 / shape.nodes), 0]
        job = workload.job("sage", split, epochs=60) | {"graph": str(graph.path)}
        job["train"]["patience"] = 3  # so that the old accuracy is one that training had settled at
        cold = gm.train(job, workspace=folder)
        gm.append(graph.path, **write_change(data, shape, Path(folder)))
        job["train"]["epochs"] = 6
        warm = gm.train(job | {"release": {"warm_start": True}}, workspace=folder)
    goal = 0.99 * max(epoch["val"]["accuracy"] for epoch in cold.epochs)  # within the gate's tolerance
    print(f"Steps to an accuracy of {goal:.3f}: {steps_to(goal, cold)} cold, {steps_to(goal, warm)} warm")


if __name__ == "__main__":
    main()
