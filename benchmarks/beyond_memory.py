"""Import, train and predict on a graph whose features are three times the memory allowed.

The cap is RLIMIT_DATA, which needs no privileges. The kernel enforces it on private memory, but not on its
cache of mapped files, so the working copy is dropped from that cache before each command.
"""

import argparse
import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import yaml

from benchmarks.process import run

WIDTH, CLASSES, DEGREE, COMMUNITY = 1024, 10, 10, 2000


def write_tables(folder: Path, nodes: int) -> None:
    """A community shares a label, which shows faintly in its members' features."""
    rng = np.random.default_rng(0)
    labels, signals = np.arange(nodes) // COMMUNITY % CLASSES, rng.normal(0, 0.02, (CLASSES, WIDTH))
    schema = pa.schema({"id": pa.int64(), "label": pa.int64(), "features": pa.list_(pa.float32(), WIDTH)})
    with pq.ParquetWriter(
        folder / "nodes.parquet", schema, use_dictionary=False, compression="none"
    ) as writer:
        for ids in np.array_split(rng.permutation(nodes), nodes // 10_000):
            features = (
                rng.random((len(ids), WIDTH), np.float32) - 0.5 + signals.astype(np.float32)[labels[ids]]
            )
            vectors = pa.FixedSizeListArray.from_arrays(features.ravel(), WIDTH)
            writer.write_table(pa.table([ids, labels[ids], vectors], schema=schema))
    src = rng.integers(nodes, size=DEGREE * nodes)
    near = np.minimum(src // COMMUNITY * COMMUNITY + rng.integers(COMMUNITY, size=len(src)), nodes - 1)
    dst = np.where(rng.random(len(src)) < 0.8, near, rng.integers(nodes, size=len(src)))
    pq.write_table(pa.table({"src": src, "dst": dst}), folder / "edges.parquet")


def forget(cache: Path) -> None:
    for path in cache.glob("graphs/*/*"):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.beyond_memory", description=__doc__)
    parser.add_argument("--cap", type=float, default=1.5, help="GiB; the disk needs 12 times as much")
    parser.add_argument("--work", type=Path, default=Path(__file__).parent / "work")
    args = parser.parse_args()
    cap, folder = int(args.cap * 2**30), args.work.resolve() / "beyond-memory"
    nodes, cache = 3 * cap // (4 * WIDTH), folder / "cache"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    job = {
        "graph": "graph",
        "task": {"type": "node_classification", "split": [0.02, 0.001, 0.001]},
        "train": {"epochs": 1},
    }
    (folder / "job.yaml").write_text(yaml.safe_dump(job))
    tables = ["--nodes", folder / "nodes.parquet", "--edges", folder / "edges.parquet"]
    commands = [
        ["import", *tables, "--out", folder / "graph"],
        ["train", folder / "job.yaml"],
        ["predict", "job", "--out", folder / "predictions.parquet"],
    ]
    env = {"GRAPHMILL_CACHE": str(cache), "GRAPHMILL_WORKSPACE": str(folder), "CUDA_VISIBLE_DEVICES": ""}
    try:
        write_tables(folder, nodes)
        print(f"{nodes:,} nodes, {3 * args.cap:g} GiB of features, a cap of {args.cap:g} GiB")
        for command in commands:
            forget(cache)
            cost, output = run(
                ["prlimit", f"--data={cap}", sys.executable, "-m", "graphmill", *command, "--json"], env
            )
            found = {key: value for key, value in json.loads(output).items() if key in ("metrics", "rows")}
            print(
                f"{command[0]}: {cost.seconds:.0f} s, {cost.private_gb:.2f} GB private",
                found or "",
                flush=True,
            )
    finally:
        shutil.rmtree(folder)


if __name__ == "__main__":
    main()
