"""A work as a graphmill job."""

from pathlib import Path
from typing import Any

from benchmarks.width import works
from benchmarks.width.works import Work, table


def data(folder: Path, edges: str = "edges") -> dict[str, str]:
    paths = {
        "nodes": table(folder, "nodes"),
        "edges": table(folder, edges),
        "graphs": table(folder, "graphs"),
    }
    return {role: path for role, path in paths.items() if path}


def job(work: Work, nodes: int, steps: int) -> dict[str, Any]:
    """Return all but the graph."""
    model: dict[str, Any] = {"type": work.model, "hidden": works.HIDDEN, "dropout": works.DROPOUT}
    task: dict[str, Any] = {"type": work.task}
    if work.model == "deepwalk":
        task |= {"length": works.DEEPWALK_LENGTH, "window": works.DEEPWALK_WINDOW}
    elif work.model != "fixed_point":
        model["layers"] = works.LAYERS
    train = {"max_steps": steps, "epochs": steps, "patience": steps, "lr": works.LEARNING_RATE}
    return {"name": "width", "task": task, "sampler": _sampler(work, nodes), "model": model, "train": train}


def _sampler(work: Work, nodes: int) -> dict[str, Any]:
    if work.task.startswith("graph"):
        return {"batch_size": works.GRAPHS_PER_BATCH}
    if work.model == "deepwalk":
        return {"batch_size": works.BATCH_SIZE}
    settings = {
        "neighbor": {"fanout": works.FANOUT},
        "labor": {"fanout": works.FANOUT},
        "neighborhood": {"hops": works.LAYERS, "fanout": works.SUBGRAPH_FANOUT},
        "saint_walk": {"length": works.WALK_LENGTH},
        "cluster": {
            "clusters": nodes // works.COMMUNITY_SIZE,
            "clusters_per_batch": works.SUBGRAPH_NODES // works.COMMUNITY_SIZE,
        },
    }
    # Estimating the normalisers is not timed, and the peers have none.
    size = {"size": works.SUBGRAPH_NODES, "coverage": 0.1} if work.sampler.startswith("saint") else {}
    return {"type": work.sampler, "batch_size": works.BATCH_SIZE, **size, **settings.get(work.sampler, {})}
