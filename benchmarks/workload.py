"""The settings that graphmill and every peer share. Imported in all environments, so it imports nothing."""

FANOUT = [15, 10, 5]  # from the seeds outward
LINK_FANOUT = [15, 10]
TYPES = ["even", "odd"]
TYPED_FANOUT = [8, 5, 3]  # for each of the two relations that reach a node
BATCH_SIZE = 1024
LAYERS = len(FANOUT)
HIDDEN = 256
HEADS = 4
DROPOUT = 0.5
LEARNING_RATE = 0.003
FEATURES = 100
CLASSES = 47
TRAIN_SHARE = 0.08
VAL_SHARE = 0.02
COMMUNITY_SIZE = 2000
SUBGRAPH_NODES = 24_000  # drawn, with repeats
WALK_LENGTH = 3
SUBGRAPH_FANOUT = [5, 5]
CLUSTERS_PER_BATCH = SUBGRAPH_NODES // COMMUNITY_SIZE

# Accuracy cannot pass 1, so this is within a point of any peer's best.
ACCURACY_GOAL = 0.99
# The quickest of about ten shapes of batch and model that were tried, on graphmill and DGL.
_SMALL = {
    "sampler": "neighbor",
    "fanout": [15, 10],
    "batch_size": 256,
    "hidden": 64,
    "lr": 0.02,
    "steps": 150,
}
FASTEST = {
    "graphmill": _SMALL,
    "dgl": _SMALL | {"bfloat16": True, "scores_in_bfloat16": True, "ids": "int32"},
    "pyg": _SMALL | {"bfloat16": True},
}


def sampler(kind: str, nodes: int) -> dict:
    """A graphmill sampler whose batches have the same size on a graph of any number of nodes."""
    if kind in ("neighbor", "labor"):
        return {"type": kind, "batch_size": BATCH_SIZE, "fanout": FANOUT}
    settings = {
        "neighborhood": {"hops": len(SUBGRAPH_FANOUT), "fanout": SUBGRAPH_FANOUT[0]},
        "saint_walk": {"length": WALK_LENGTH},
        "cluster": {"clusters": nodes // COMMUNITY_SIZE, "clusters_per_batch": CLUSTERS_PER_BATCH},
    }
    size = {"size": SUBGRAPH_NODES} if kind.startswith("saint") else {}
    return {"type": kind, "batch_size": BATCH_SIZE, "layers": LAYERS, **size, **settings.get(kind, {})}


def model(kind: str) -> dict:
    heads = {"heads": HEADS} if kind == "gat" else {}
    return {"type": kind, "layers": LAYERS, "hidden": HIDDEN, "dropout": DROPOUT, **heads}


def job(kind: str, split: list[float], epochs: int) -> dict:
    """These settings as a graphmill job, less its graph."""
    return {
        "task": {"type": "node_classification", "split": split},
        "sampler": sampler("neighbor", 0),
        "model": model(kind),
        "train": {"epochs": epochs, "patience": epochs, "lr": LEARNING_RATE, "weight_decay": 0},
    }
