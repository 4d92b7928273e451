"""Train on public graphs over several seeds, and print a Markdown table of the scores.

The jobs are `defaults/GRAPH`, `recipes/FILE` for each job in examples/recipes, and
`samplers/GRAPH/MODEL/SAMPLER`. GRAPHMILL_REFERENCE names the folder that holds `data/GRAPH/`.
"""

import argparse
import os
import tempfile
import time
from collections.abc import Iterator
from fnmatch import fnmatch
from pathlib import Path

import numpy as np
import yaml
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize

import graphmill as gm

RECIPES = Path(__file__).parents[1] / "examples" / "recipes"
GRAPHS = ["cora", "citeseer", "amazon_photo", "tolokers", "facebook_pages"]
_FORMATS = {"mae": (1, 0), "rmse": (1, 0), "rmsle": (1, 3), "loss": (1, 3)}  # the others are percentages

Metrics = dict[str, dict[str, float]]  # by split


def jobs() -> dict[str, str]:
    """Return the text of each job by its name."""

    def plain(graph: str, **sections: str) -> str:
        tables = {table: f"data/{graph}/{table}.parquet" for table in ("nodes", "edges")}
        return yaml.safe_dump({"data": tables, "task": "node_classification", **sections})

    samplers = [kind.model_fields["type"].default for kind in gm.samplers.SAMPLERS]
    return {
        **{f"defaults/{graph}": plain(graph) for graph in GRAPHS},
        **{f"recipes/{path.stem}": path.read_text() for path in sorted(RECIPES.glob("*.yaml"))},
        **{
            f"samplers/{graph}/{model}/{sampler}": plain(graph, model=model, sampler=sampler)
            for graph in ("amazon_photo", "facebook_pages")
            for model in ("sage", "gat")
            for sampler in samplers
        },
    }


def probe(result: gm.Result) -> Metrics:
    """Score embeddings, and the raw features, by a default logistic regression on the training labels."""
    graph = gm.open_graph(result.graph)
    y, split = (np.array(graph.column(name)) for name in ("label", "split"))
    inputs = {
        "accuracy": gm.load_model(result.model).embed()["embedding"].to_pylist(),
        "raw_accuracy": graph.matrix("features"),
    }
    metrics: Metrics = {"val": {}, "test": {}}
    for metric, values in inputs.items():
        x = normalize(values)
        fitted = LogisticRegression(max_iter=1000).fit(x[split == "train"], y[split == "train"])
        for name, scores in metrics.items():
            scores[metric] = fitted.score(x[split == name], y[split == name])
    return metrics


def rows(
    job: Path, seeds: int, overrides: list[str], splits: list[str], also: list[str]
) -> Iterator[list[str]]:
    start = time.perf_counter()
    results = [
        gm.train(gm.Job.load(job, [*overrides, f"train.seed={seed}"]), workspace=job.parent, progress=False)
        for seed in range(seeds)
    ]
    seconds = (time.perf_counter() - start) / seeds
    chosen = (
        gm.load_model(results[0].model).description.objective.metric if results[0].metrics else "accuracy"
    )
    metrics = [result.metrics or probe(result) for result in results]
    for metric in [chosen, *also]:
        scale, digits = _FORMATS.get(metric, (100, 1))
        scores = [scale * np.array([one[split][metric] for one in metrics]) for split in splits]
        digits = digits or 3 * int(scores[0].mean() < 100)  # an amount may be in any unit
        yield [metric, *(f"{x.mean():,.{digits}f} ± {x.std():,.{digits}f}" for x in scores), f"{seconds:.0f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("patterns", nargs="*", default=["*"], help="of jobs' names, such as 'recipes/cora*'")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE", help="overrides for every job")
    parser.add_argument("--also", nargs="+", default=[], metavar="METRIC", help="beside the job's own")
    parser.add_argument("--tuning", action="store_true", help="keep the test scores out of sight")
    args = parser.parse_args()
    if "GRAPHMILL_REFERENCE" not in os.environ:
        parser.error("set GRAPHMILL_REFERENCE to the folder that holds data/")

    splits = ["val"] if args.tuning else ["val", "test"]
    print(f"| Job | Metric | {' | '.join(splits)} | Seconds a run |\n|---|---|{'--:|' * len(splits)}--:|")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "data").symlink_to(Path(os.environ["GRAPHMILL_REFERENCE"], "data").resolve())
        job = Path(folder, "job.yaml")
        for name, text in jobs().items():
            if any(fnmatch(name, pattern) for pattern in args.patterns):
                job.write_text(text)
                for row in rows(job, args.seeds, args.set, splits, args.also):
                    print(f"| {name} | {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
