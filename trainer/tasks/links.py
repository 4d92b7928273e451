"""Link prediction: tell the graph's edges from other pairs, without ever seeing the edge in question."""

from typing import Annotated, Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from graphmill.common.errors import InputError
from graphmill.samplers import Batch, Full, Sampler
from graphmill.samplers.groups import Links, Negatives, asked_at, is_undated
from graphmill.storage.edge_keys import pair_keys
from graphmill.storage.graph import Graph
from graphmill.trainer.inference.scorer import Pass, Scorer
from graphmill.trainer.models import Architecture, Network, Sides
from graphmill.trainer.tasks.edges import OnPairs, find_pairs, pair_ids
from graphmill.trainer.tasks.new_links import best_new_links
from graphmill.trainer.tasks.objective import Objective, after_ids
from graphmill.trainer.tasks.pair_heads import Bilinear, MlpScorer, group_scores
from graphmill.trainer.tasks.ranking import Ranking, with_false_pairs
from graphmill.trainer.tasks.splits import Split, Splits, parts_of
from graphmill.trainer.tasks.task import Defaults, Output, Query

_FRACTIONS = 0.85, 0.05, 0.1
_NO_SPLIT = 3
_MOST_SCORED_EDGES = 50_000  # of a held-out split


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
        if (
            "batch_size" in sampler.model_fields_set
            and sampler.batch_size >= shown
            and not graph.edges.is_timed
        ):
            raise InputError(
                f"A step's edges carry no messages, so a sampler.batch_size of {sampler.batch_size:,} would "
                f"leave none of the {shown:,}. Lower it, or leave it out."
            )
        return graph.without_edges(is_held_out) if is_held_out.any() else graph

    def defaults(self, graph: Graph, items: np.ndarray, model: Architecture) -> Defaults:
        needs_order = graph.relation.directed and graph.edges.src is graph.edges.dst
        return {
            "task": {"scorer": "mlp" if needs_order else "dot"},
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
        assert isinstance(objective, Ranking) and self.scorer, "the defaults are chosen first"
        network = model.build(inputs, model.hidden, sides)
        if self.scorer == "mlp":
            network.head = MlpScorer(network.width, objective.directed)
        else:
            network.head = Bilinear(network.width, self.scorer)
        return network

    def outputs(self, head: nn.Module, out: Tensor, batch: Batch) -> Tensor:
        groups = super().outputs(head, out, batch).unflatten(0, (-1, 2 + self.negatives))
        return group_scores(head, groups, batch.is_turned)

    def plan(self, scorer: Scorer, items: np.ndarray) -> Pass:
        """A row scores the edge, false destinations and a false pair, with -inf where none was found."""
        groups, is_missing, is_turned = with_false_pairs(scorer.graph.stored, items, self.ranked_against)

        def score(head: nn.Module, rows: np.ndarray, x: Tensor) -> Tensor:
            turned = torch.from_numpy(is_turned[rows]).to(x.device) if is_turned[rows].any() else None
            scores = torch.cat([group_scores(head, part, turned) for part in (x[:, :-2], x[:, -2:])], dim=1)
            return scores.masked_fill(torch.from_numpy(is_missing[rows]).to(x.device), -torch.inf)

        run = scorer.of_groups(groups, score, asked_at(scorer.graph, items))
        return lambda network: ((items[rows], out) for rows, out in run(network))

    def predict(self, scorer: Scorer, network: Network, objective: Objective, query: Query) -> Output:
        if query.pairs is None:
            yield from best_new_links(scorer, network, query)
            return
        query.allow("pairs")
        pairs, times = map(query.share.of, find_pairs(scorer.graph, query.pairs))
        for rows, out in scorer.of_groups(pairs, lambda head, _, x: head(x[:, :1], x[:, 1:]), times)(network):
            yield after_ids(pair_ids(scorer.graph, *pairs[rows].T), objective.columns(out[:, 0]))

    def _parts(self, graph: Graph) -> tuple[np.ndarray, np.ndarray]:
        """Return the split of each edge to predict, and which edges of any relation must carry no messages.

        Those are the held-out edges, and others between the same two nodes, unless time puts them earlier.
        """
        edges = graph.edges
        parts, (src, dst) = parts_of(graph, edges, self.split, _FRACTIONS), edges.ends
        parts[src == dst] = _NO_SPLIT
        is_hidden = np.zeros(graph.num_edges, bool)
        is_hidden[: edges.count] = is_held_out = (parts == 1) | (parts == 2)
        # Fractions put the copies of an edge in one split.
        has_copies = edges.relation.columns and not isinstance(self.split, tuple)
        suspects = [edges] if has_copies and not edges.is_timed else []
        suspects += [other for other in graph.relations[1:] if not edges.is_timed or is_undated(graph, other)]
        for other in suspects:
            held_out = pair_keys(src[is_held_out], dst[is_held_out], directed=False)
            is_copy = np.isin(pair_keys(other.ends[0], other.ends[1], directed=False), held_out)
            is_hidden[other.start : other.start + other.count] = is_copy
        parts[is_hidden[: edges.count] & (parts == 0)] = _NO_SPLIT
        return parts, is_hidden
