"""Link prediction: tell the graph's edges from other pairs, without ever seeing the edge in question."""

from typing import Annotated, Any, Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from graphmill.common.errors import InputError
from graphmill.common.jit import kernel
from graphmill.common.keys import draw, uniform
from graphmill.samplers import Batch, Full, Sampler
from graphmill.samplers.groups import (
    Links,
    Negatives,
    asked_at,
    drawn_ends,
    is_newcomer,
    is_undated,
    oriented,
)
from graphmill.samplers.kernels import pick
from graphmill.storage.edge_keys import pair_keys
from graphmill.storage.graph import Graph
from graphmill.storage.topology import count_edges, place_edges
from graphmill.trainer.inference.scorer import Pass, Scorer
from graphmill.trainer.models import Architecture, Network, Sides
from graphmill.trainer.tasks.edges import OnPairs, PairMlp, find_pairs, pair_ids
from graphmill.trainer.tasks.metrics import ranking_metrics
from graphmill.trainer.tasks.objective import Objective
from graphmill.trainer.tasks.splits import Split, Splits, parts_of
from graphmill.trainer.tasks.task import Defaults, Output, Query

_FRACTIONS = 0.85, 0.05, 0.1
_NO_SPLIT = 3
_MOST_SCORED_EDGES = 50_000  # of a held-out split
_TRIALS = 32  # to find a pair that is no edge
_TOP_K = 10
_SCORES_AT_ONCE = 2**24


class LinkPrediction(OnPairs):
    type: Literal["link_prediction"] = "link_prediction"
    split: Split | None = None
    """An edge column of train, val and test; three fractions; or `time`, as in `{time: [0.8, 0.1, 0.1]}`.
    Default: `split`, else [0.85, 0.05, 0.1]."""
    scorer: Literal["dot", "distmult", "mlp"] | None = None
    """What makes a score of two nodes' rows. Default: `dot`, or `mlp` for directed edges within one type."""
    negatives: Annotated[int, Field(ge=1, le=1024)] = 1
    """False destinations for each edge in training."""
    negative_sampling: Negatives = "uniform"
    """Draw them from all nodes alike, in proportion to degree, or from the step's other destinations."""
    ranked_against: Annotated[int, Field(ge=1, le=10_000)] = 100
    """False destinations for each held-out edge, in `mrr` and `hits@k`."""
    metric: Literal["roc_auc", "average_precision", "mrr", "hits@1", "hits@10", "hits@50", "loss"] = "roc_auc"
    """The validation score that picks the best epoch."""

    def splits(self, graph: Graph) -> Splits:
        splits = Splits.of(parts := self._parts(graph)[0], np.ones(len(parts), bool))
        if len(splits.train) < 2:
            raise InputError("Link prediction needs training edges, and has fewer than 2. Check task.split.")
        if graph.edges.dst.count < 2:
            raise InputError(
                f"There is only one {graph.edges.dst.name} node, so a link has no false destination to be "
                "told from. Predict another relation."
            )
        return Splits(splits.train, *(rows[:: 1 + len(rows) // _MOST_SCORED_EDGES] for rows in splits[1:]))

    def fit(self, graph: Graph, splits: Splits) -> Objective:
        has_order = graph.relation.directed and (graph.edges.src is graph.edges.dst or self.scorer == "mlp")
        return Ranking(metric=self.metric, negatives=self.ranked_against, directed=has_order)

    def training_graph(self, graph: Graph, sampler: Sampler) -> Graph:
        graph, is_held_out = super().training_graph(graph, sampler), self._parts(graph)[1]
        if self.negative_sampling == "in_batch" and graph.edges.dst.times is not None:
            raise InputError(
                "task.negative_sampling is in_batch, which could give a node that does not exist yet. "
                "Use uniform or degree."
            )
        shown = int(np.count_nonzero(~is_held_out[: graph.edges.count]))
        if sampler.batch_size >= shown and not graph.edges.is_timed:
            raise InputError(
                f"A step's edges carry no messages, so a sampler.batch_size of {sampler.batch_size:,} would "
                f"leave none of the {shown:,}. Lower it, or leave it out."
            )
        return graph.without_edges(is_held_out) if is_held_out.any() else graph

    def defaults(self, graph: Graph, items: np.ndarray, model: Architecture) -> Defaults:
        return {
            "model": {"layers": 2, "dropout": 0.0},
            "sampler": {"batch_size": min(1024, -(-len(items) // 8))},  # most edges must stay as messages
            "train": {"weight_decay": 0.0},
        }

    def check(self, model: Architecture, sampler: Sampler) -> None:
        super().check(model, sampler)
        if isinstance(sampler, Full):
            raise InputError(
                "The full sampler would take every edge in one step, and leave none to carry messages. "
                "Use neighbor, with a fanout of -1 for each layer."
            )

    def sampler(self, around_nodes: Sampler) -> Sampler:
        return Links.around(around_nodes, negatives=self.negatives, drawn=self.negative_sampling)

    def network(self, model: Architecture, inputs: int, objective: Objective, sides: Sides) -> Network:
        assert isinstance(objective, Ranking)
        network, kind = (
            model.build(inputs, model.hidden, sides),
            self.scorer or ("mlp" if objective.directed else "dot"),
        )
        network.head = (
            _MlpScorer(network.width, objective.directed) if kind == "mlp" else _Bilinear(network.width, kind)
        )
        return network

    def outputs(self, head: nn.Module, out: Tensor, batch: Batch) -> Tensor:
        groups = super().outputs(head, out, batch).unflatten(0, (-1, 2 + self.negatives))
        return _scores(head, groups, batch.is_turned)

    def plan(self, scorer: Scorer, items: np.ndarray) -> Pass:
        """A row scores the edge, false destinations and a false pair, with -inf where none was found."""
        groups, is_missing, is_turned = _questions(scorer.graph.stored, items, self.ranked_against)

        def score(head: nn.Module, rows: np.ndarray, x: Tensor) -> Tensor:
            turned = torch.from_numpy(is_turned[rows]).to(x.device) if is_turned[rows].any() else None
            scores = torch.cat([_scores(head, part, turned) for part in (x[:, :-2], x[:, -2:])], dim=1)
            return scores.masked_fill(torch.from_numpy(is_missing[rows]).to(x.device), -torch.inf)

        run = scorer.of_groups(groups, score, asked_at(scorer.graph, items))
        return lambda network: ((items[rows], out) for rows, out in run(network))

    def predict(self, scorer: Scorer, network: Network, objective: Objective, query: Query) -> Output:
        if query.pairs is None:
            yield from _best_new_links(scorer, network, query)
            return
        query.allow("pairs")
        pairs, times = map(query.share.of, find_pairs(scorer.graph, query.pairs))
        for rows, out in scorer.of_groups(pairs, lambda head, _, x: head(x[:, :1], x[:, 1:]), times)(network):
            yield pair_ids(scorer.graph, *pairs[rows].T) | objective.columns(out[:, 0])

    def _parts(self, graph: Graph) -> tuple[np.ndarray, np.ndarray]:
        """Return the split of each edge to predict, and which edges of any relation must carry no messages.

        Those are the held-out edges, and others between the same two nodes, unless time puts them earlier.
        """
        edges = graph.edges
        parts, (src, dst) = parts_of(graph, edges, self.split, _FRACTIONS), edges.ends
        parts[src == dst] = _NO_SPLIT
        is_hidden = np.zeros(graph.num_edges, bool)
        is_hidden[: edges.count] = is_held_out = (parts == 1) | (parts == 2)
        has_copies = edges.relation.columns and not isinstance(
            self.split, tuple
        )  # fractions keep them together
        suspects = [edges] if has_copies and not edges.is_timed else []
        suspects += [other for other in graph.relations[1:] if not edges.is_timed or is_undated(graph, other)]
        for other in suspects:
            held_out = pair_keys(src[is_held_out], dst[is_held_out], directed=False)
            is_copy = np.isin(pair_keys(other.ends[0], other.ends[1], directed=False), held_out)
            is_hidden[other.start : other.start + other.count] = is_copy
        parts[is_hidden[: edges.count] & (parts == 0)] = _NO_SPLIT
        return parts, is_hidden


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


class _Bilinear(nn.Module):
    """A scorer maps [rows, 1, width] and [rows or 1, others, width] to [rows, others]."""

    def __init__(self, width: int, kind: str) -> None:
        super().__init__()
        self.diagonal = nn.Parameter(torch.ones(width)) if kind == "distmult" else None
        self.bias = nn.Parameter(torch.zeros(()))

    def forward(self, src: Tensor, others: Tensor) -> Tensor:
        src = src if self.diagonal is None else src * self.diagonal
        return (src[:, 0] @ others[0].T if len(others) == 1 else (src * others).sum(2)) + self.bias


class _MlpScorer(PairMlp):
    def __init__(self, width: int, directed: bool) -> None:
        super().__init__(width, 1, symmetric=not directed)

    def forward(self, src: Tensor, dst: Tensor, features: Tensor | None = None) -> Tensor:
        return super().forward(src, dst)[..., 0]


def _scores(head: nn.Module, groups: Tensor, is_turned: Tensor | None) -> Tensor:
    """Score the first of each group with the others. Only the MLP tells a source from a destination."""
    first, others = groups[:, :1], groups[:, 1:]
    if is_turned is None or not isinstance(head, _MlpScorer):
        return head(first, others)
    return torch.where(is_turned[:, None], head(others, first), head(first, others))


def _questions(graph: Graph, edges: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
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


@torch.no_grad()
def _best_new_links(scorer: Scorer, network: Network, query: Query) -> Output:
    """Score each wanted node against every possible end, and keep the best that it has no edge to yet."""
    graph, top_k = scorer.graph, _TOP_K if query.top_k is None else query.top_k
    if top_k < 1:
        raise InputError(f"top_k is {top_k}, but must be 1 or more.")
    query.allow("nodes", "top_k")
    (offsets, targets), span = graph.links.csc, graph.edges.dst.span
    if graph.relation.directed:
        backward = [tuple(reversed(graph.edges.ends))]
        offsets, targets = (
            count_edges(backward, graph.num_nodes, False),
            np.empty(graph.edges.count, np.int32),
        )
        place_edges(backward, offsets, targets, False)
    x, wanted = torch.cat([out for _, out in scorer.of_nodes(None)(network)]), query.node_numbers(graph)
    candidates = x[None, span]
    cost = candidates.shape[1] * (x.shape[1] if isinstance(network.head, _MlpScorer) else 1)
    for nodes in np.array_split(wanted, max(1, min(len(wanted), len(wanted) * cost // _SCORES_AT_ONCE))):
        scores, rows = network.head(x[nodes, None], candidates), np.arange(len(nodes))
        spans, linked = pick(offsets, nodes, values=targets)
        scores[rows.repeat(np.diff(spans)), linked - span.start] = -torch.inf
        if graph.edges.src is graph.edges.dst:
            scores[rows, nodes] = -torch.inf
        best, others = (part.cpu() for part in scores.topk(min(top_k, scores.shape[1])))
        rows, ranks = np.nonzero(best.isfinite().numpy())
        found = {"rank": ranks + 1, "score": best.double().sigmoid().numpy()[rows, ranks]}
        yield pair_ids(graph, nodes[rows], span.start + others.numpy()[rows, ranks]) | found
