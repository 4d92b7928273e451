"""From the two tables to a scored GraphSAGE, in the library that PEER names. Arguments: DATA [SETTINGS...]

It fails if the model misses the goal. To look for quicker settings, give several as JSON.
"""

import json
import os
import sys
import time
from pathlib import Path

import torch
from torch.nn import functional

from benchmarks.peers.library import Network
from benchmarks.peers.tables import Dataset
from benchmarks.workload import ACCURACY_GOAL, CLASSES, FASTEST, FEATURES

# Without instructions for it, bfloat16 is several times slower than float32.
HAS_BFLOAT16 = "_bf16" in Path("/proc/cpuinfo").read_text()


def train(data: Dataset, settings: dict) -> Network:
    torch.manual_seed(0)
    fanout, seeds = settings["fanout"], data.splits[0]
    widths = [FEATURES, *[settings["hidden"]] * (len(fanout) - 1), CLASSES]
    network = Network(data.library, "sage", widths, dropout=0)
    optimizer = torch.optim.Adam(network.parameters(), settings["lr"])
    for batch in seeds[torch.randperm(len(seeds))].split(settings["batch_size"])[: settings["steps"]]:
        sample = data.library.layered(settings["sampler"], batch, fanout)
        with torch.autocast("cpu", enabled=HAS_BFLOAT16 and settings.get("bfloat16", False)):
            out = network(sample.blocks, data.x.index_select(0, sample.inputs))
        optimizer.zero_grad()
        functional.cross_entropy(out.float(), data.y[batch]).backward()
        optimizer.step()
    return network


if __name__ == "__main__":
    started = time.perf_counter()
    fastest = FASTEST[os.environ["PEER"]]
    data = Dataset(Path(sys.argv[1]), fastest.get("ids", "int64"))
    loading = time.perf_counter() - started
    for settings in [*map(json.loads, sys.argv[2:])] or [fastest]:
        started = time.perf_counter()
        network = train(data, settings)
        trained = time.perf_counter()
        with torch.autocast("cpu", enabled=HAS_BFLOAT16 and settings.get("scores_in_bfloat16", False)):
            is_right = network.infer(data.library.graph, data.x).argmax(1) == data.y
        stages = {"load": loading, "train": trained - started, "score": time.perf_counter() - trained}
        val, test = (is_right[rows].float().mean().item() for rows in data.splits[1:])
        print(json.dumps({"val": val, "test": test, "seconds": stages}), file=sys.stderr)
    sys.exit(val < ACCURACY_GOAL)
