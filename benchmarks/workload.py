"""The settings that graphmill and every peer share. Imported in all environments, so it imports nothing."""

FANOUT = [15, 10, 5]  # from the seeds outward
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


def model(kind: str) -> dict:
    heads = {"heads": HEADS} if kind == "gat" else {}
    return {"type": kind, "layers": LAYERS, "hidden": HIDDEN, "dropout": DROPOUT, **heads}


def job(kind: str, split: list[float], epochs: int) -> dict:
    """These settings as a graphmill job, less its graph."""
    return {
        "task": {"type": "node_classification", "split": split},
        "sampler": {"type": "neighbor", "fanout": FANOUT, "batch_size": BATCH_SIZE},
        "model": model(kind),
        "train": {"epochs": epochs, "patience": epochs, "lr": LEARNING_RATE, "weight_decay": 0},
    }
