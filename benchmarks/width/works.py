"""What both sides train. Imported in all environments, so it imports nothing of theirs."""

from pathlib import Path
from typing import NamedTuple

CLASSES, LAYERS, HIDDEN, DROPOUT, LEARNING_RATE = 8, 2, 64, 0.5, 0.01
BATCH_SIZE, GRAPHS_PER_BATCH, FANOUT = 512, 64, [10, 10]
SUBGRAPH_NODES, SUBGRAPH_FANOUT, WALK_LENGTH, COMMUNITY_SIZE = 2048, 5, 3, 128
DEEPWALK_LENGTH, DEEPWALK_WINDOW = 20, 5
COMMANDS = ["import", "info", "train", "predict", "embed", "tick", "append"]
COMMAND_STEPS = 20  # of the model that the commands train


class Work(NamedTuple):
    task: str = "node_classification"
    sampler: str = "neighbor"
    model: str = "sage"


_SAMPLERS = (
    "labor neighborhood random_walk hybrid bfs saint_node saint_edge saint_walk saint_frontier cluster"
)
_MODELS = "gat gatv2 gcn gin pna ggnn mpnn mlp"
_WHOLE_GRAPH_MODELS = "graphnet", "fixed_point"
_TASKS = "node_regression edge_classification edge_regression link_prediction embedding"

# Each differs from the first in one thing, and is named for it.
_ON_ONE_GRAPH = {
    "sage": Work(),
    **{name: Work(sampler=name) for name in _SAMPLERS.split()},
    **{name: Work(model=name) for name in _MODELS.split()},
    **{name: Work(task=name) for name in _TASKS.split()},
    "deepwalk": Work(task="embedding", model="deepwalk"),
    "full": Work(sampler="full"),  # last, since a peer may run out of memory
}
_ON_COLLECTIONS = {
    **{
        name: Work("graph_classification", model=name)
        for name in ["sage", *_MODELS.split(), *_WHOLE_GRAPH_MODELS]
    },
    "graph_regression": Work("graph_regression"),
}


def table(folder: Path, name: str) -> str | None:
    return next(map(str, folder.glob(f"{name}.*")), None)


def on(folder: Path) -> dict[str, Work]:
    """Return the works that suit a folder of tables."""
    return _ON_COLLECTIONS if table(folder, "graphs") else _ON_ONE_GRAPH
