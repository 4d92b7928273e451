"""Print the mean seconds that graphmill takes to sample a batch, after a warm-up.

batch: as training uses it, with a block for each layer.
relabelled: with the outermost hop renumbered too, as the peers' layered samplers do.
subgraph: the nodes and the renumbered edges among them, as the peers' subgraph samplers give.
"""

import argparse
import json
import time
from collections import deque
from collections.abc import Iterator
from itertools import chain, islice, repeat

import graphmill as gm
from graphmill.common.section import section_of_type

WARMUP, BATCHES = 40, 100


def epoch(loader: "gm.Loader", work: str) -> Iterator[object]:
    if work == "subgraph":
        sampler, graph = loader.sampler, loader.graph
        steps = sampler.schedule(graph, loader.seeds, time.time_ns(), share=gm.samplers.Share(), first_step=0)
        return (sampler.subgraph(graph, step.seeds, step.key) for step in steps)
    return (batch.input_nodes if work == "relabelled" else batch for batch in loader)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("graph")
    parser.add_argument("sampler", type=json.loads, help="a job's section, as JSON")
    parser.add_argument("work", choices=["batch", "relabelled", "subgraph"])
    parser.add_argument("task", type=json.loads, nargs="?", help="likewise")
    args = parser.parse_args()

    loader = gm.Loader(
        gm.open_graph(args.graph), section_of_type(gm.samplers.SAMPLERS)(args.sampler), task=args.task
    )
    full_steps = len(loader) - 1
    batches = chain.from_iterable(islice(epoch(loader, args.work), full_steps) for _ in repeat(None))
    for count in (WARMUP, BATCHES):
        start = time.perf_counter()
        deque(islice(batches, count), maxlen=1)
    print((time.perf_counter() - start) / BATCHES)


if __name__ == "__main__":
    main()
