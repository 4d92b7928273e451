"""Train on public graphs over several seeds, and print a Markdown table of the scores.

The jobs are `defaults/GRAPH`, `recipes/FILE` for each job in examples/recipes, and
`samplers/GRAPH/MODEL/SAMPLER`. GRAPHMILL_REFERENCE names the folder that holds `data/GRAPH/`.
"""

import argparse
import os
import tempfile
import time
from fnmatch import fnmatch
from pathlib import Path

import numpy as np
import yaml
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize

import graphmill as gm

RECIPES = Path(__file__).parents[1] / "examples" / "recipes"
GRAPHS = ["cora", "citeseer", "amazon_photo", "tolokers", "facebook_pages"]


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


def probe(result: gm.Result) -> dict[str, dict[str, float]]:
    """Score embeddings by a logistic regression on the training labels, at its default settings."""
    graph = gm.open_graph(result.graph)
    x = normalize(gm.load_model(result.model).embed()["embedding"].to_pylist())
    y, split = (np.array(graph.column(name)) for name in ("label", "split"))
    fitted = LogisticRegression(max_iter=1000).fit(x[split == "train"], y[split == "train"])
    return {name: {"accuracy": fitted.score(x[split == name], y[split == name])} for name in ("val", "test")}


def row(job: Path, seeds: int, overrides: list[str], splits: list[str]) -> list[str]:
    start = time.perf_counter()
    results = [
        gm.train(gm.Job.load(job, [*overrides, f"train.seed={seed}"]), workspace=job.parent, progress=False)
        for seed in range(seeds)
    ]
    seconds = (time.perf_counter() - start) / seeds
    metric = gm.load_model(results[0].model).description.objective.metric
    metrics = [result.metrics or probe(result) for result in results]
    if metric == "loss":
        metric = next(name for name in ("mae", "roc_auc", "accuracy") if name in metrics[0]["val"])
    scale = 1 if metric in ("mae", "rmse") else 100
    scores = [scale * np.array([one[split][metric] for one in metrics]) for split in splits]
    return [metric, *(f"{values.mean():.1f} ± {values.std():.1f}" for values in scores), f"{seconds:.0f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("patterns", nargs="*", default=["*"], help="of jobs' names, such as 'recipes/cora*'")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE", help="overrides for every job")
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
                print(f"| {name} | {' | '.join(row(job, args.seeds, args.set, splits))} |", flush=True)


if __name__ == "__main__":
    main()
