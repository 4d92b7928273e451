"""Print the mean seconds that graphmill takes to sample a batch, over an epoch after a warm-up epoch."""

import argparse
import time
from pathlib import Path

import numpy as np

import graphmill as gm
from benchmarks.workload import BATCH_SIZE, FANOUT


def epoch_seconds(loader: "gm.Loader", relabel: bool) -> float:
    start = time.perf_counter()
    for batch in loader:
        if relabel:
            _ = batch.input_nodes  # computed on first use; training does without it
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("graph")
    parser.add_argument("data", type=Path)
    parser.add_argument("--relabel", action="store_true", help="the outermost hop too, as the peers do")
    args = parser.parse_args()

    seeds = np.load(args.data / "seeds.npy")
    batches = len(seeds) // BATCH_SIZE
    graph = gm.open_graph(args.graph)
    # The seeds are ids, which an import may reorder. As row numbers they are as random a choice.
    rows = seeds[: batches * BATCH_SIZE]
    sampler = gm.samplers.Neighbor(fanout=FANOUT, batch_size=BATCH_SIZE)
    loader = gm.Loader(graph, sampler, seeds=graph.ids.take(rows))
    epoch_seconds(loader, args.relabel)
    print(epoch_seconds(loader, args.relabel) / batches)


if __name__ == "__main__":
    main()
