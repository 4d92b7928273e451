"""Print the mean seconds that graphmill takes to sample a batch, after a warm-up."""

import argparse
import json
import time
from itertools import chain, islice, repeat

import graphmill as gm
from graphmill.common.section import section_of_type

WARMUP, BATCHES = 40, 100


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("graph")
    parser.add_argument("sampler", type=json.loads, help="a job's section, as JSON")
    parser.add_argument("--relabel", action="store_true", help="the outermost hop too, as the peers do")
    args = parser.parse_args()

    loader = gm.Loader(gm.open_graph(args.graph), section_of_type(gm.samplers.SAMPLERS)(args.sampler))
    batches = chain.from_iterable(islice(loader, len(loader) - 1) for _ in repeat(None))  # no short last one
    for count in (WARMUP, BATCHES):
        start = time.perf_counter()
        for batch in islice(batches, count):
            if args.relabel:
                _ = batch.input_nodes  # computed on first use; training does without it
    print((time.perf_counter() - start) / BATCHES)


if __name__ == "__main__":
    main()
