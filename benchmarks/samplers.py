"""Compare graphmill's samplers with each other, and print a Markdown table.

growth: the time to sample one batch, on the products-shaped graph and on a tenth of it.
training: `graphmill train` for 150 steps with each sampler's defaults, from an empty cache, on the tenth.
"""

import argparse
from itertools import accumulate
from pathlib import Path

from benchmarks.ours import Graphmill
from benchmarks.synthetic import SCALES, TENTH, TINY
from graphmill.samplers import SAMPLERS

TYPES = [kind.model_fields["type"].default for kind in SAMPLERS]
STEPS = 150
GOOD_ENOUGH = 0.01  # below the best validation accuracy of `neighbor`


def growth(work: Path) -> None:
    sampled = [name for name in TYPES if name != "full"]
    columns = []
    for shape in (TENTH, SCALES["full"]):
        ours = Graphmill(work, shape)
        columns.append([1000 * ours.sampling(name, "batch").seconds for name in sampled])
    print("| Sampler | A tenth, ms | Whole, ms | Ratio |\n|---|--:|--:|--:|")
    for name, tenth, whole in zip(sampled, *columns, strict=True):
        print(f"| `{name}` | {tenth:.1f} | {whole:.1f} | {whole / tenth:.2f} |")


def training(work: Path) -> None:
    jobs = {name: {"task": "node_classification", "sampler": name} for name in TYPES}
    tiny = Graphmill(work, TINY)
    for job in jobs.values():
        tiny.train(job, "train.max_steps=1")  # compiles the kernels
    ours, goal = Graphmill(work, TENTH), None
    print("| Sampler | Test accuracy | Steps' time to the goal, s | Whole command, s | Private GB |")
    print("|---|--:|--:|--:|--:|")
    for name, job in jobs.items():
        whole, result = ours.train(job, f"train.max_steps={STEPS}")
        scores = [epoch["val"]["accuracy"] for epoch in result["epochs"]]
        goal = goal or max(scores) - GOOD_ENOUGH
        times = accumulate(epoch["train_seconds"] for epoch in result["epochs"])
        reached = next(
            (f"{time:.1f}" for time, score in zip(times, scores, strict=True) if score >= goal), "never"
        )
        accuracy = 100 * result["metrics"]["test"]["accuracy"]
        print(
            f"| `{name}` | {accuracy:.1f} | {reached} | {whole.seconds:.0f} | {whole.private_gb:.1f} |",
            flush=True,
        )


def main() -> None:
    tables = {"growth": growth, "training": training}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("table", choices=tables)
    parser.add_argument(
        "--work", type=Path, default=Path(__file__).parent / "work", help="for data and caches"
    )
    args = parser.parse_args()
    tables[args.table](args.work.resolve())


if __name__ == "__main__":
    main()
