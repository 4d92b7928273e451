"""All that was chosen or fitted before the first step, from which training and scoring build one network."""

from typing import Self

from pydantic import BaseModel

from graphmill.samplers import Neighbor
from graphmill.storage.graph import Graph
from graphmill.trainer.features import Encoders
from graphmill.trainer.graph_schema import GraphSchema
from graphmill.trainer.models import AnyArchitecture, Network, Sides
from graphmill.trainer.models.node_table import NodeTable
from graphmill.trainer.models.type_inputs import Projected, SideBySide, TypeInputs
from graphmill.trainer.recipe import Recipe
from graphmill.trainer.side_inputs import SideInputs
from graphmill.trainer.tasks import AnyObjective, AnyTask, Objective, OnNodes
from graphmill.trainer.tasks.edges import OnEdges


class Blueprint(BaseModel):
    """A bundle stores these fields, so `build` must read every choice from them, and make none itself.

    The default of a field that is added later, here or in a section, must mean what was done before it.
    """

    task: AnyTask
    objective: AnyObjective
    architecture: AnyArchitecture
    graph_schema: GraphSchema
    encoders: Encoders
    row_width: int  # of learned rows, and of those that node types are projected to
    projects_types: bool  # or else the rows of several node types lie side by side
    flows: int  # relations, each way counted
    is_timed: bool  # whether the rows to predict have times
    timed_sampler: Neighbor | None  # what scoring samples with, where the neighbours depend on time

    @classmethod
    def of(cls, graph: Graph, recipe: Recipe, objective: Objective, encoders: Encoders) -> Self:
        """The recipe's defaults must have been chosen."""
        model, sampler, is_timed = recipe.model, recipe.sampler, recipe.task.times(graph) is not None
        row_width, widths = model.embedding or model.hidden, [own.width for own in encoders.nodes.values()]
        assert row_width
        reads_time = model.reads_edges and (is_timed or getattr(sampler, "pick", None) == "recent")
        return cls(
            task=recipe.task,
            objective=objective,
            architecture=model,
            graph_schema=GraphSchema.of(graph),
            encoders=encoders,
            row_width=row_width,
            projects_types=encoders.has_types and not (all(widths) and SideBySide(widths).width <= row_width),
            flows=len(graph.flows),
            is_timed=is_timed,
            timed_sampler=sampler if isinstance(sampler, Neighbor) and reads_time else None,
        )

    def side_inputs(self) -> SideInputs:
        model, edges = self.architecture, self.encoders.edges
        return SideInputs(
            self.encoders,
            degrees=model.reads_degrees,
            edges_in_blocks=bool(edges) and model.reads_edge_features,
            edges_are_items=isinstance(self.task, OnEdges) and self.graph_schema.relations[0].name in edges,
        )

    @property
    def can_shard(self) -> bool:
        """Whether it reads nothing of the graph but node features, node labels and its blocks' edges."""
        model, encoders = self.architecture, self.encoders
        has_no_features = encoders.learns_every_row and not encoders.has_types
        reads_more = has_no_features or self.timed_sampler or not self.side_inputs().is_empty
        return isinstance(self.task, OnNodes) and model.is_layered and model.reads_edges and not reads_more

    @property
    def is_fused(self) -> bool:
        """Whether a GPU can sample its batches, record its step, and compute it in bfloat16."""
        is_plain = self.flows == 1 and not self.encoders.has_types
        is_weighted = getattr(self.objective, "weights", None)
        return is_plain and self.can_shard and self.architecture.is_fused and not is_weighted

    def build(self) -> Network:
        """Return the network, with new random weights."""
        encoders = self.encoders
        types = [encoders.nodes[table.name] for table in self.graph_schema.node_types]
        widths = [own.width for own in types]
        inputs: TypeInputs | None = None
        if encoders.has_types:
            inputs = Projected(widths, self.row_width) if self.projects_types else SideBySide(widths)
        sides = Sides(
            edges=encoders.edge_width,
            graphs=encoders.graph_width,
            items=encoders.edge_width * self.side_inputs().edges_are_items,
            flows=self.flows,
            is_timed=self.is_timed,
        )
        width = inputs.width if inputs else widths[0] or self.row_width
        network = self.task.network(self.architecture, width, self.objective, sides)
        network.inputs = inputs
        if places := [place for place, own in enumerate(types) if own.is_learned]:
            rows = sum(own.learned_rows or 0 for own in types)
            network.table = NodeTable(rows, self.row_width, places, has_newcomers=self.is_timed)
        return network
