"""Metrics. The tests hold them to scikit-learn's."""

import numpy as np


def class_metrics(truth: np.ndarray, guess: np.ndarray, classes: int) -> dict[str, float]:
    """`truth` may be `classes`, for a label that training never saw, and is then always missed."""
    hits = np.bincount(truth[truth == guess], minlength=classes + 1)
    mentions = np.bincount(truth, minlength=classes + 1) + np.bincount(guess, minlength=classes + 1)
    accuracy = float(hits.sum() / len(truth))
    return {"accuracy": accuracy, "f1_macro": _f1_macro(hits, mentions), "f1_micro": accuracy}


def ranking_metrics(is_positive: np.ndarray, score: np.ndarray) -> dict[str, float]:
    """Tied scores form one threshold. Without both outcomes, neither metric is defined."""
    if is_positive.all() or not is_positive.any():
        return {}
    _, threshold = np.unique(-score, return_inverse=True)
    found = np.cumsum(np.r_[0, np.bincount(threshold, is_positive)])
    false_alarms = np.cumsum(np.r_[0, np.bincount(threshold, ~is_positive)])
    recall, precision = found / found[-1], found[1:] / (found + false_alarms)[1:]
    return {
        "roc_auc": float(np.trapezoid(recall, false_alarms / false_alarms[-1])),
        "average_precision": float(np.diff(recall) @ precision),
    }


def label_set_metrics(truth: np.ndarray, scores: np.ndarray) -> dict[str, float]:
    """Both are [rows, classes], and a positive score is a guess. Means over classes skip undefined ones."""
    guess = scores > 0
    hits, mentions = (truth & guess).sum(axis=0), truth.sum(axis=0) + guess.sum(axis=0)
    ranked = list(filter(None, map(ranking_metrics, truth.T, scores.T)))
    return {
        "accuracy": float((truth == guess).all(axis=1).mean()),
        "f1_macro": _f1_macro(hits, mentions),
        "f1_micro": float(2 * hits.sum() / max(1, mentions.sum())),
        **{name: float(np.mean([one[name] for one in ranked])) for name in (ranked[0] if ranked else ())},
    }


def regression_metrics(truth: np.ndarray, guess: np.ndarray) -> dict[str, float]:
    """R² is not defined where the truth is constant."""
    squared, variance = float(np.square(truth - guess).mean()), float(truth.var())
    metrics = {"rmse": squared**0.5, "mae": float(np.abs(truth - guess).mean())}
    return metrics | ({"r2": 1 - squared / variance} if variance else {})


def _f1_macro(hits: np.ndarray, mentions: np.ndarray) -> float:
    """A class is mentioned each time that it is the truth, and each time that it is guessed."""
    return float(np.mean(2 * hits[mentions > 0] / mentions[mentions > 0])) if mentions.any() else 0.0
