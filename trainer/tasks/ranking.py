"""How link prediction is judged: the false pairs that an edge is set against, and the loss and metrics."""

from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from graphmill.common.jit import kernel
from graphmill.common.keys import draw, uniform
from graphmill.samplers.groups import drawn_ends, is_newcomer, oriented
from graphmill.storage.graph import Graph
from graphmill.trainer.tasks.metrics import ranking_metrics
from graphmill.trainer.tasks.objective import Objective

_TRIALS = 32  # to find a pair that is no edge


class Ranking(Objective):
    kind: Literal["ranking"] = "ranking"
    negatives: int
    directed: bool

    def loss(self, out: Tensor, targets: Tensor) -> Tensor:
        return functional.softplus(-out[:, 0]) + functional.softplus(out[:, 1:]).mean(1)

    def outcomes(self, out: Tensor, targets: Tensor) -> np.ndarray:
        true, false = out[:, :1], out[:, 1:-1]
        rank = 1 + ((false > true).sum(1) + (false >= true).sum(1)) / 2  # ties take the mean rank
        return (
            torch.stack([self.loss(out[:, :-1], targets), out[:, 0], out[:, -1], rank], dim=1).cpu().numpy()
        )

    def metrics(self, outcomes: np.ndarray) -> dict[str, float]:
        loss, true, false, rank = outcomes.T
        scores = np.concatenate([true, false[false > -np.inf]])
        return {
            **ranking_metrics(np.arange(len(scores)) < len(true), scores),
            "mrr": float((1 / rank).mean()),
            **{f"hits@{k}": float((rank <= k).mean()) for k in (1, 10, 50)},
            "negatives": self.negatives,
            **super().metrics(loss),
        }

    def columns(self, out: Tensor) -> dict[str, Any]:
        return {"prediction": (out > 0).cpu().numpy(), "score": out.double().sigmoid().cpu().numpy()}


def with_false_pairs(
    graph: Graph, edges: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return rows of [src, dst, false destinations, a false pair], the scores to ignore, and the turned rows.

    They depend on the edge alone. No false pair is a loop, an edge of any split, or of the future.
    """
    src, dst, is_turned = oriented(graph, edges, _draws(edges, np.zeros(len(edges), np.int64)) >= 0.5)
    is_kept = is_newcomer(graph, edges, src)  # in the false pair too, or its history would give that away
    firsts, seconds = np.repeat(src[:, None], count + 1, axis=1), np.empty((len(edges), count + 1), np.int32)
    rows, columns = (part.ravel() for part in np.indices(seconds.shape))
    for trial in range(1, _TRIALS + 1):
        draws = _draws(edges[rows], trial << 32 | columns)
        seconds[rows, columns] = drawn_ends(graph, edges[rows], draws, is_turned[rows])
        pairs = rows[(columns == count) & ~is_kept[rows]]
        draws = _draws(edges[pairs], np.full(len(pairs), -trial))
        firsts[pairs, count] = drawn_ends(graph, edges[pairs], draws, ~is_turned[pairs])
        ends = np.stack([firsts[rows, columns], seconds[rows, columns]])
        is_true = (ends[0] == ends[1]) | graph.links.has_edge(*np.where(is_turned[rows], ends[::-1], ends))
        rows, columns = rows[is_true], columns[is_true]
    is_missing = np.zeros((len(edges), count + 2), bool)
    is_missing[rows, columns + 1] = True
    return np.column_stack([src, dst, seconds[:, :-1], firsts[:, -1], seconds[:, -1]]), is_missing, is_turned


@kernel
def _draws(edges: np.ndarray, counters: np.ndarray) -> np.ndarray:
    return np.array([uniform(draw(draw(0x11AC5, edges[i]), counters[i])) for i in range(len(edges))])
