"""A class or a number for each edge. Every edge carries messages, and no label does."""

from collections.abc import Callable
from typing import Any, ClassVar, Literal

import numpy as np
import pyarrow as pa
from torch import Tensor, nn

from graphmill.common.errors import InputError, examples
from graphmill.common.section import as_input_error
from graphmill.samplers import Batch, Sampler
from graphmill.samplers.groups import EdgeEnds, asked_at
from graphmill.storage.column_names import spellings
from graphmill.storage.columns import Columns
from graphmill.storage.graph import Graph, Order
from graphmill.storage.sources import Source
from graphmill.storage.tables import Table
from graphmill.storage.times import NOW, as_times, just_before, require_one_clock
from graphmill.trainer.features.choice import is_id_name
from graphmill.trainer.inference.scorer import Pass, Scorer
from graphmill.trainer.models import Architecture, Network, Sides
from graphmill.trainer.tasks.labelled import Classification, Labelled, Regression
from graphmill.trainer.tasks.objective import Objective, after_ids
from graphmill.trainer.tasks.pair_heads import PairMlp
from graphmill.trainer.tasks.task import Defaults, Output, Query, Timed, only_choice, require_given_seeds

_PAIRS_BYTES = 2**24


class OnPairs(Timed):
    """What the tasks whose items are edges share."""

    relation: str | None = None
    """With several relations, the one to predict. Default: the one with the label."""

    outputs_embeddings: ClassVar[bool] = True

    def focus(self, graph: Graph) -> Graph:
        name = self.relation or only_choice(graph.relations, getattr(self, "label", None), "task.relation")
        return graph.in_order(Order(timed=self.use_time)).focus(relation=name)

    def times(self, graph: Graph) -> np.ndarray | None:
        return graph.edges.times

    def table(self, graph: Graph) -> Columns:
        return graph.edges

    def training_nodes(self, graph: Graph, items: np.ndarray) -> np.ndarray:
        is_end = np.zeros(graph.num_nodes, bool)
        for ends in graph.edges.ends:
            is_end[ends[items]] = True
        return np.flatnonzero(is_end)

    def check(self, model: Architecture, sampler: Sampler) -> None:
        super().check(model, sampler)
        require_given_seeds(sampler)


class OnEdges(OnPairs, Labelled):
    def training_graph(self, graph: Graph, sampler: Sampler) -> Graph:
        if getattr(sampler, "weighted", False) and graph.relation.weight == self.label:
            raise InputError(
                f"The label {self.label!r} is also the weight that edges are sampled by, which would give it "
                "away. Turn sampler.weighted off."
            )
        return super().training_graph(graph, sampler)

    def defaults(self, graph: Graph, items: np.ndarray, model: Architecture) -> Defaults:
        return {"model": {"layers": 2, "dropout": 0.2}, "train": {"weight_decay": 0.0}}

    def sampler(self, around_nodes: Sampler) -> Sampler:
        return EdgeEnds.around(around_nodes)

    def network(self, model: Architecture, inputs: int, objective: Objective, sides: Sides) -> Network:
        network = model.build(inputs, None, sides)
        network.head = PairMlp(network.width, objective.outputs, sides.items)
        return network

    def outputs(self, head: nn.Module, out: Tensor, batch: Batch) -> Tensor:
        ends = super().outputs(head, out, batch).unflatten(0, (-1, 2))
        return head(ends[:, 0], ends[:, 1], batch.item_features)

    def plan(self, scorer: Scorer, items: np.ndarray) -> Pass:
        pairs = np.column_stack([ends[items] for ends in scorer.graph.edges.ends])
        times = asked_at(scorer.graph, items)
        score = self._plan_pairs(scorer, pairs, times, lambda rows: scorer.edge_features(items[rows]))
        return lambda network: ((items[rows], out) for rows, out in score(network))

    def predict(self, scorer: Scorer, network: Network, objective: Objective, query: Query) -> Output:
        query.allow("pairs")
        graph = scorer.graph
        if query.pairs is None:
            for edges, out in self.plan(scorer, query.share.of(np.arange(graph.edges.count)))(network):
                ids = pair_ids(graph, *(ends[edges] for ends in graph.edges.ends))
                yield after_ids(ids | _telling_apart(graph, edges), objective.columns(out))
        elif scorer.side_inputs.edges_are_items:
            names = [part.name for part in scorer.side_inputs.encoders.edges[graph.edges.name].parts]
            raise InputError(
                f"The model reads the edge columns {examples(names)}, so it cannot score bare `pairs`. "
                "Import the pairs as edges, with those columns, and predict on that graph; or train with the "
                "columns in model.ignore."
            )
        else:
            pairs, times = map(query.share.of, find_pairs(graph, query.pairs))
            for rows, out in self._plan_pairs(scorer, pairs, times, lambda rows: None)(network):
                yield after_ids(pair_ids(graph, *pairs[rows].T), objective.columns(out))

    def _plan_pairs(
        self,
        scorer: Scorer,
        pairs: np.ndarray,
        times: np.ndarray | None,
        features: Callable[[np.ndarray], Any],
    ) -> Pass:
        return scorer.of_groups(
            pairs, lambda head, rows, ends: head(ends[:, 0], ends[:, 1], features(rows)), times
        )


class EdgeClassification(OnEdges, Classification):
    type: Literal["edge_classification"] = "edge_classification"


class EdgeRegression(OnEdges, Regression):
    type: Literal["edge_regression"] = "edge_regression"


def find_pairs(graph: Graph, pairs: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return [pairs, 2] node numbers, and the latest time that each pair may see.

    The table's columns are named as the edges' were, or src and dst. With no time, a pair is asked about now.
    """
    named = [graph.relation.src, graph.relation.dst]
    with as_input_error("pairs"):
        table = Table(Source.model_validate(pairs), "pairs", [*named, "src", "dst"])
    columns = named if set(named) <= set(table.schema.names) else ["src", "dst"]
    if missing := [name for name in columns if name not in table.schema.names]:
        raise InputError(
            f"{table.name} has no column {missing[0]!r}. Name its columns {' and '.join(named)}."
        )
    timed = list(spellings([time], table.names).values()) if (time := graph.relation.time) else []
    schema = pa.schema(table.schema.field(name) for name in columns + timed)
    rows = pa.Table.from_batches(table.batches(_PAIRS_BYTES, schema.names), schema)
    found = np.column_stack([graph.edges.src.find(rows[0]), graph.edges.dst.find(rows[1])])
    if not timed or rows[2].null_count == len(rows):
        return found, np.full(len(found), NOW)
    place = f"{table.name}: column {timed[0]!r}"
    require_one_clock({place: rows[2].type, "The edges' time": graph.edges.column_type(str(time))})
    return found, np.nan_to_num(just_before(as_times(rows[2], place)), nan=NOW)


def pair_ids(graph: Graph, src: np.ndarray, dst: np.ndarray) -> dict[str, Any]:
    return {graph.relation.src: graph.edges.src.ids_of(src), graph.relation.dst: graph.edges.dst.ids_of(dst)}


def _telling_apart(graph: Graph, edges: np.ndarray) -> dict[str, Any]:
    """Return the columns that tell apart the edges between one pair: their time, and their own ids."""
    names = [name for name in graph.relation.columns if name == graph.relation.time or is_id_name(name)]
    return dict(zip(names, graph.edges.take(names, edges).columns, strict=True)) if names else {}
