"""All that was chosen or fitted before the first step, from which training and scoring build one network."""

from itertools import permutations
from typing import Self

from pydantic import BaseModel

from graphmill.common.errors import InputError, examples
from graphmill.samplers import Neighbor, Sampler
from graphmill.storage.graph import Graph, Order
from graphmill.trainer.encoder_fitting import EncoderFitting
from graphmill.trainer.features import Encoder
from graphmill.trainer.features.encoders import Encoders
from graphmill.trainer.models import AnyArchitecture, Architecture, Network, Sides
from graphmill.trainer.models.node_table import NodeTable
from graphmill.trainer.models.type_inputs import TypeInputs
from graphmill.trainer.side_inputs import NO_SIDE_INPUTS, SideInputs
from graphmill.trainer.tasks import AnyObjective, AnyTask, OnNodes, Splits, Task
from graphmill.trainer.tasks.edges import OnEdges


class Blueprint(BaseModel):
    task: AnyTask
    objective: AnyObjective
    architecture: AnyArchitecture
    order: Order
    structure: list[str]  # see `Graph.structure`
    flows: int
    is_timed: bool  # whether the rows to predict have times
    by_time: Neighbor | None = None  # what scoring samples with, where the neighbours depend on time
    encoder: Encoder | Encoders
    edge_encoder: Encoders | None = None
    graph_encoder: Encoder | None = None
    notes: list[str] = []  # on the columns of each table that the model could read

    @classmethod
    def fit(cls, graph: Graph, task: Task, splits: Splits, model: Architecture, sampler: Sampler) -> Self:
        """Fit everything on the training rows alone."""
        objective = task.fit(graph, splits)
        fitting = EncoderFitting(graph, task, splits, objective, model)
        is_timed = task.times(graph) is not None
        reads_time = model.reads_edges and (is_timed or getattr(sampler, "pick", None) == "recent")
        return cls(
            task=task,
            objective=objective,
            architecture=model.fitted(graph, fitting.nodes),
            order=graph.order,
            structure=graph.structure,
            flows=len(graph.flows),
            is_timed=is_timed,
            by_time=sampler if isinstance(sampler, Neighbor) and reads_time else None,
            encoder=fitting.of_nodes(),
            edge_encoder=fitting.of_edges(),
            graph_encoder=fitting.of_graphs(),
            notes=fitting.notes,
        )

    def adapt(self, graph: Graph) -> Graph:
        """Return a graph numbered as the training graph was, or say how it differs from that."""
        graph = graph.in_order(self.order)
        if graph.structure != self.structure:
            lacked, extra = (
                [line for line in a if line not in b]
                for a, b in permutations([self.structure, graph.structure])
            )
            raise InputError(
                f"The model learned on a graph with {examples(lacked or self.structure)}, but {graph} has "
                f"{examples(extra or graph.structure)}. Import it with the same settings, or train on it."
            )
        return graph

    def side_inputs(self) -> SideInputs:
        model, edges = self.architecture, self.edge_encoder
        are_items = isinstance(self.task, OnEdges) and bool(
            edges and self.order.relations[0] in edges.by_name
        )
        return SideInputs(
            model.reads_degrees,
            edges,
            self.graph_encoder,
            bool(edges) and model.reads_edge_features,
            are_items,
        )

    @property
    def can_shard(self) -> bool:
        """Whether it reads nothing of the graph but node features, node labels and its blocks' edges."""
        model, is_one_table = self.architecture, isinstance(self.encoder, Encoder) and self.encoder.learned
        reads_more = is_one_table or self.by_time or self.side_inputs() != NO_SIDE_INPUTS
        return isinstance(self.task, OnNodes) and model.is_layered and model.reads_edges and not reads_more

    @property
    def is_fused(self) -> bool:
        """Whether a GPU can sample its batches, record its step, and compute it in bfloat16."""
        is_plain = self.flows == 1 and isinstance(self.encoder, Encoder)
        return (
            is_plain
            and self.can_shard
            and self.architecture.is_fused
            and not getattr(self.objective, "weights", None)
        )

    def build(self) -> Network:
        model, encoder = self.architecture, self.encoder
        edges, graphs = (each.width if each else 0 for each in (self.edge_encoder, self.graph_encoder))
        sides = Sides(edges, graphs, edges * self.side_inputs().edges_are_items, self.flows, self.is_timed)
        types = list(encoder.by_name.values()) if isinstance(encoder, Encoders) else [encoder]
        widths = [0 if own.learned else own.width for own in types]
        inputs = TypeInputs.of(widths, model.row_width) if isinstance(encoder, Encoders) else None
        network = self.task.network(model, (inputs or encoder).width, self.objective, sides)
        network.inputs = inputs
        if encoder.learned:
            places = [i for i, own in enumerate(types) if own.learned]
            network.table = NodeTable(*encoder.learned, places, has_newcomers=self.is_timed)
        return network
