"""Seeded tables of six shapes, each at two sizes. No kernel or default was tuned on them."""

import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from benchmarks.width.works import CLASSES, COMMUNITY_SIZE

Rng = np.random.Generator
Tables = dict[str, pa.Table]

SIZES = (1, 10)
_HELD_OUT_SHARE = 0.05  # for validation, and again for the test
_ATOMS, _NODES_PER_GRAPH = 20, 24


def _labels(rng: Rng, count: int) -> dict[str, object]:
    split = rng.choice(3, count, p=[1 - 2 * _HELD_OUT_SHARE, _HELD_OUT_SHARE, _HELD_OUT_SHARE])
    return {
        "label": rng.integers(CLASSES, size=count),
        "split": pa.array(["train", "val", "test"]).take(split),
    }


def _vectors(rows: np.ndarray) -> pa.Array:
    return pa.FixedSizeListArray.from_arrays(rows.ravel(), rows.shape[1])


def _features(rng: Rng, count: int, width: int, density: float) -> np.ndarray:
    if density == 1:
        return rng.standard_normal((count, width), np.float32)
    words = np.zeros((count, width), np.float32)
    np.put_along_axis(words, rng.integers(width, size=(count, round(density * width))), 1, axis=1)
    return words


def _edges(src: np.ndarray, dst: np.ndarray) -> pa.Table:
    """No loops and no repeats, so that a peer need not look for any."""
    pairs = np.unique((np.minimum(src, dst) << 32 | np.maximum(src, dst))[src != dst])
    pairs = np.random.default_rng(0).permutation(pairs)
    return pa.table({"src": pairs >> 32, "dst": pairs & 0xFFFFFFFF})


def _communities(rng: Rng, size: int, nodes: int, degree: int, width: int, density: float = 1) -> Tables:
    nodes *= size
    src, far = rng.integers(nodes, size=(2, nodes * degree // 2))
    near = src - src % COMMUNITY_SIZE + (rng.random(len(src)) ** 2 * COMMUNITY_SIZE).astype(np.int64)
    features = _vectors(_features(rng, nodes, width, density))
    return {
        "nodes": pa.table({"id": np.arange(nodes), "features": features, **_labels(rng, nodes)}),
        "edges": _edges(src, np.where(rng.random(len(src)) < 0.8, near % nodes, far)),
    }


def _star(rng: Rng, size: int) -> Tables:
    leaves = np.arange(1, size * 1_000_000 + 1)
    tables = _communities(rng, 1, len(leaves) + 1, degree=0, width=8)
    return tables | {"edges": _edges(np.zeros_like(leaves), leaves)}


def _text_ids(rng: Rng, size: int) -> Tables:
    """As a database would export them: ids like e-mail addresses, and a column for each feature."""
    nodes, edges = _communities(rng, size, nodes=20_000, degree=20, width=16).values()
    ids = pa.array([f"user{code:x}@example.org" for code in rng.choice(2**40, len(nodes), replace=False)])
    rows = nodes["features"].combine_chunks().flatten().to_numpy().reshape(len(nodes), -1)
    columns = {f"x{number}": column for number, column in enumerate(rows.T)}
    return {
        "nodes": pa.table({"id": ids, **columns, "label": nodes["label"], "split": nodes["split"]}),
        "edges": pa.table({end: ids.take(edges[end]) for end in ("src", "dst")}),
    }


def _small_graphs(rng: Rng, size: int) -> Tables:
    sizes = rng.integers(_NODES_PER_GRAPH // 2, _NODES_PER_GRAPH * 3 // 2, size * 5000)
    owners = np.arange(len(sizes)).repeat(sizes)
    nodes, firsts = np.arange(len(owners)), (np.cumsum(sizes) - sizes)[owners]
    atoms = _vectors(_features(rng, len(nodes), _ATOMS, 1 / _ATOMS))
    return {
        "nodes": pa.table({"id": nodes, "graph_id": owners, "features": atoms}),
        "edges": _edges(nodes, np.maximum(firsts, nodes - rng.integers(1, 4, len(nodes)))),
        "graphs": pa.table({"graph_id": np.arange(len(sizes)), **_labels(rng, len(sizes))}),
    }


SHAPES: dict[str, Callable[[Rng, int], Tables]] = {
    "cora_sized": partial(_communities, nodes=2700, degree=4, width=1400, density=0.013),
    "wide_sparse": partial(_communities, nodes=2000, degree=20, width=10_000, density=0.005),
    "narrow_dense": partial(_communities, nodes=50_000, degree=30, width=8),
    "star": _star,
    "text_ids": _text_ids,
    "small_graphs": _small_graphs,
}


def tables_of(work: Path, shape: str, size: int) -> Path:
    """Return the folder of an input's tables, which is made on first use."""
    folder = work / "data" / f"{shape}-{size}"
    if not folder.exists():
        shutil.rmtree(draft := folder.with_suffix(".partial"), ignore_errors=True)
        draft.mkdir(parents=True)
        tables = SHAPES[shape](rng := np.random.default_rng(size), size)
        if "graphs" not in tables:
            edges = tables["edges"]
            tables["rated"] = pa.table({"src": edges["src"], "dst": edges["dst"], **_labels(rng, len(edges))})
            more = edges["src"][: len(edges) // 100]
            tables["more"] = pa.table({"src": more, "dst": edges["dst"][-len(more) :]})
        for name, table in tables.items():
            if shape == "text_ids":
                pyarrow.csv.write_csv(table, draft / f"{name}.csv")
            else:
                pq.write_table(table, draft / f"{name}.parquet")
        draft.rename(folder)
    return folder
