"""A seeded graph shaped like ogbn-products: communities, skewed degrees, and ids that hide both."""

import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.workload import CLASSES, COMMUNITY_SIZE, FEATURES, TRAIN_SHARE, VAL_SHARE

LOCAL_SHARE = 0.8  # of the edges drawn, before repeats are dropped
SKEW = 2.2  # a member's rank is uniform ** SKEW, so the first few of each community are hubs
SIGNAL = 0.06  # class means are faint beside unit noise, so that a model needs the neighbours


@dataclass(frozen=True)
class Shape:
    nodes: int  # a multiple of COMMUNITY_SIZE
    edges: int  # undirected


SCALES = {"full": Shape(2_450_000, 62_000_000), "small": Shape(400_000, 10_000_000)}
TENTH = Shape(244_000, 6_200_000)
TINY = Shape(8_000, 200_000)


def dataset(work: Path, shape: Shape) -> Path:
    """The folder with the graph as two Parquet tables and as arrays for the peers; made on first use."""
    folder = work / "data" / f"{shape.nodes}-{shape.edges}"
    if not folder.exists():
        draft = folder.with_suffix(".partial")
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(parents=True)
        rng = np.random.default_rng(0)
        members = rng.permutation(shape.nodes).reshape(-1, COMMUNITY_SIZE)
        _write_nodes(draft, rng, members)
        _write_edges(draft, _distinct_edges(rng, members, shape.edges), shape.nodes)
        draft.rename(folder)
    return folder


def preload_tables(folder: Path) -> None:
    """Read the tables into the page cache, so that whoever is timed first does not pay for the disk."""
    for path in folder.glob("*.parquet"):
        with path.open("rb") as file:
            while file.read(1 << 24):
                pass


def _write_nodes(folder: Path, rng: np.random.Generator, members: np.ndarray) -> None:
    count = members.size
    labels = np.empty(count, np.int64)
    labels[members] = rng.integers(CLASSES, size=(len(members), 1))
    features = (SIGNAL * rng.standard_normal((CLASSES, FEATURES), np.float32))[labels]
    features += rng.standard_normal(features.shape, np.float32)
    split = rng.choice(3, count, p=[TRAIN_SHARE, VAL_SHARE, 1 - TRAIN_SHARE - VAL_SHARE])

    columns = {
        "id": np.arange(count),
        "features": pa.FixedSizeListArray.from_arrays(features.reshape(-1), FEATURES),
        "label": labels,
        "split": pa.array(["train", "val", "test"]).take(split),
    }
    pq.write_table(
        pa.table(columns), folder / "nodes.parquet", row_group_size=100_000, use_dictionary=["split"]
    )
    np.save(folder / "features.npy", features)
    np.save(folder / "labels.npy", labels)
    np.save(folder / "communities.npy", members)
    np.save(folder / "seeds.npy", np.flatnonzero(split == 0))


def _write_edges(folder: Path, edges: np.ndarray, node_count: int) -> None:
    low, high = _unpack(edges)
    pq.write_table(pa.table({"src": low, "dst": high}), folder / "edges.parquet", use_dictionary=False)

    both_ways = np.concatenate([edges, _pack(high, low)])
    both_ways.sort()
    np.save(folder / "offsets.npy", np.searchsorted(both_ways, _pack(np.arange(node_count + 1), 0)))
    np.save(folder / "neighbors.npy", both_ways.astype(np.int32))  # the cast keeps the second end


def _distinct_edges(rng: np.random.Generator, members: np.ndarray, count: int) -> np.ndarray:
    """Exactly `count` packed edges in random order, with no loops and no repeats."""
    edges = np.empty(0, np.int64)
    while (missing := count - len(edges)) > 0:
        # Hubs draw the same edge many times, so draw a surplus; in pieces, to bound the temporaries.
        pieces = [_draw_edges(rng, members, missing // 8 + 100) for _ in range(10)]
        edges = np.concatenate([edges, *pieces])
        edges.sort()
        edges = edges[np.diff(edges, prepend=-1) > 0]
    return rng.permutation(edges)[:count]


def _draw_edges(rng: np.random.Generator, members: np.ndarray, count: int) -> np.ndarray:
    communities = rng.integers(len(members), size=(2, count))
    np.copyto(communities[1], communities[0], where=rng.random(count) < LOCAL_SHARE)
    ranks = (rng.random((2, count)) ** SKEW * COMMUNITY_SIZE).astype(np.int64)
    ends = members[communities, ranks]
    low, high = ends.min(axis=0), ends.max(axis=0)
    return _pack(low, high)[low < high]


def _pack(first: np.ndarray, second: np.ndarray | int) -> np.ndarray:
    """Both ends of an edge in one integer, so that a plain sort orders edges and finds repeats."""
    return first << 32 | second


def _unpack(edges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return edges >> 32, edges & 0xFFFFFFFF
