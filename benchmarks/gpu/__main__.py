"""Measure training on one GPU, and print a Markdown table row by row. The targets are set for an H100.

The exit status is 1 if a measurement failed. A missed target shows only in the table.
"""

import argparse
import sys
import traceback
from collections.abc import Callable
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path

import torch

from benchmarks.gpu import epochs, layers
from benchmarks.synthetic import SCALES
from graphmill.common.threads import thread_count
from graphmill.storage.graph import Graph

MODELS = {"sage": "GraphSAGE", "gat": "GAT"}
PRECISIONS = ["float32", "bfloat16"]
EPOCH_SECONDS = {"sage": 0.6, "gat": 1.2}
CACHED_SLOWDOWN = 3
PYG_SPEEDUP = 2
ACCURACY_GAP = 0.005

Row = tuple[str, str, bool]  # the measurement, its target, and whether that was met


def rows(work: Path, graph: Graph, small: Graph) -> dict[str, Callable[[], Row]]:
    epoch = cache(partial(epochs.epoch_seconds, work, graph))

    def resident(model: str, precision: str) -> Row:
        (seconds, steps), most = epoch(model, precision), EPOCH_SECONDS[model]
        return f"{seconds:.3f} s, {steps} steps", f"≤ {most} s", seconds <= most

    def cached(model: str) -> Row:
        seconds, _ = epoch(model, "float32", feature_share=0.2)
        ratio = seconds / epoch(model, "float32")[0]
        return f"{seconds:.3f} s, {ratio:.2f}× the time", f"≤ {CACHED_SLOWDOWN}×", ratio <= CACHED_SLOWDOWN

    def against_pyg(model: str, precision: str) -> Row:
        replayed, launched, pyg = layers.step_seconds(graph, model, getattr(torch, precision))
        times = f"{replayed * 1e3:.2f} ms ({launched * 1e3:.2f} with no CUDA graph), PyG {pyg * 1e3:.2f} ms"
        return f"{times}, {pyg / replayed:.2f}×", f"≥ {PYG_SPEEDUP}×", pyg / replayed >= PYG_SPEEDUP

    def accuracy(model: str) -> Row:
        gpu, cpu = (epochs.accuracy(work, small, model, gpus) for gpus in (1, 0))
        return f"{gpu:.4f}, CPU {cpu:.4f}", f"within {ACCURACY_GAP}", abs(gpu - cpu) <= ACCURACY_GAP

    table = {}
    for model, name in MODELS.items():
        for precision in PRECISIONS:
            table[f"{name} epoch, {precision}"] = partial(resident, model, precision)
            table[f"{name} forward and backward, {precision}"] = partial(against_pyg, model, precision)
        table[f"{name} epoch, a fifth of the features on the GPU"] = partial(cached, model)
        table[f"{name} test accuracy, {small.num_nodes:,} nodes"] = partial(accuracy, model)
    return table


def report(table: dict[str, Callable[[], Row]]) -> bool:
    """Print each row as it comes, and say whether all could be measured."""
    print("| Work | Measured | Target | Result |\n| --- | --- | --- | --- |")
    is_complete = True
    for title, measure in table.items():
        try:
            measured, target, is_met = measure()
            print(f"| {title} | {measured} | {target} | {'met' if is_met else '**missed**'} |", flush=True)
        except Exception:
            traceback.print_exc()
            print(f"| {title} | failed | | not judged |", flush=True)
            is_complete = False
    return is_complete


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--scale", choices=SCALES, default="full", help="the targets are set for full")
    parser.add_argument("--work", type=Path, default=Path(__file__).parents[1] / "work", help="for data")
    args = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("torch sees no GPU")
    work = args.work.resolve()
    print(f"Preparing the graphs in {work}", file=sys.stderr)
    graph, small = (epochs.imported(work, SCALES[scale]) for scale in (args.scale, "small"))
    is_complete = report(rows(work, graph, small))
    print(f"\n- Graph: {graph.num_nodes:,} nodes, {graph.num_edges:,} undirected edges.")
    print(f"- Machine: {torch.cuda.get_device_name()}, {thread_count()} cores.")
    print(f"- {', '.join(f'{name} {version(name)}' for name in ('torch', 'triton', 'torch_geometric'))}.")
    return int(not is_complete)


if __name__ == "__main__":
    sys.exit(main())
