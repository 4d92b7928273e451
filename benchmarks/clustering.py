"""Compare the default partitioner with pymetis, and print a Markdown table.

    python benchmarks/clustering.py FOLDER [FOLDER ...] [--parts 8] [--part-size 300] [--seeds 3]

A folder holds nodes.parquet (id) and edges.parquet (src, dst). Both partitioners get the same undirected
graph, without self-loops or repeated edges. Figures are medians over the seeds. Times are CPU times summed
over threads, since pymetis has only one, and leave out compilation.
"""

import argparse
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pymetis

from graphmill.storage.clustering import cluster, quality

Partitioner = Callable[[np.ndarray, np.ndarray, int, int], np.ndarray]

HEADER = """\
| Graph | Nodes | Edges | Parts | Ours, ms | pymetis, ms | Speed-up | Our cut | Its cut | Cut ratio \
| Our balance | Its balance |
|---|--:|--:|--:|--:|--:|--:|--:|--:|--:|--:|--:|"""


def read_graph(folder: Path) -> tuple[np.ndarray, np.ndarray]:
    ids = pq.read_table(folder / "nodes.parquet", columns=["id"])["id"].combine_chunks()
    edges = pq.read_table(folder / "edges.parquet", columns=["src", "dst"])
    src, dst = (pc.index_in(column, ids).to_numpy().astype(np.int64) for column in edges.columns)
    src, dst = src[src != dst], dst[src != dst]
    pairs = np.sort(np.r_[src * len(ids) + dst, dst * len(ids) + src])
    targets, sources = np.divmod(pairs[np.diff(pairs, prepend=-1) > 0], len(ids))
    return np.searchsorted(targets, np.arange(len(ids) + 1)), sources.astype(np.int32)


def ours(offsets: np.ndarray, neighbours: np.ndarray, parts: int, seed: int) -> np.ndarray:
    return cluster(offsets, neighbours, parts, symmetric=True, seed=seed)


def theirs(offsets: np.ndarray, neighbours: np.ndarray, parts: int, seed: int) -> np.ndarray:
    graph = pymetis.CSRAdjacency(offsets, neighbours.astype(pymetis.zero_copy_dtype()))
    return np.asarray(pymetis.part_graph(parts, graph, options=pymetis.Options(seed=seed + 1)).vertex_part)


def measure(
    partitioner: Partitioner, graph: tuple[np.ndarray, np.ndarray], parts: int, seeds: int
) -> np.ndarray:
    """Return the median milliseconds, cut and balance."""
    runs = []
    for seed in range(seeds):
        start = time.process_time()
        part = partitioner(*graph, parts, seed)
        runs.append((1000 * (time.process_time() - start), *quality(*graph, part)))
    return np.median(runs, axis=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--parts", nargs="*", type=int, default=[8], help="counts of parts")
    parser.add_argument(
        "--part-size", nargs="*", type=int, default=[300], help="further counts, by nodes a part"
    )
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()

    print(HEADER)
    for folder in options.folders:
        graph = read_graph(folder)
        nodes, edges = len(graph[0]) - 1, len(graph[1]) // 2
        for parts in [*options.parts, *(max(2, nodes // size) for size in options.part_size)]:
            ours(*graph, parts, 0)  # compiles the kernels that this case needs
            our_ms, our_cut, our_balance = measure(ours, graph, parts, options.seeds)
            its_ms, its_cut, its_balance = measure(theirs, graph, parts, options.seeds)
            cut_ratio = f"{our_cut / its_cut:.2f}" if its_cut else "-"
            print(
                f"| {folder.name} | {nodes:,} | {edges:,} | {parts:,} "
                f"| {our_ms:,.1f} | {its_ms:,.1f} | {its_ms / our_ms:.1f}× "
                f"| {our_cut:.3f} | {its_cut:.3f} | {cut_ratio} | {our_balance:.3f} | {its_balance:.3f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
