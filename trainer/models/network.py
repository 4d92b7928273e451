"""What the loop and inference know of any model: its settings, and a network from input rows to outputs."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Annotated, ClassVar, Literal, NamedTuple, Self

import numpy as np
from pydantic import Field
from torch import Tensor, nn

from graphmill.common.section import Probability, Section
from graphmill.samplers import Block
from graphmill.storage.graph import Graph
from graphmill.trainer import ops
from graphmill.trainer.models.node_table import NodeTable
from graphmill.trainer.models.type_inputs import TypedRows, TypeInputs
from graphmill.trainer.ops import Rows

Width = Annotated[int, Field(ge=1, le=16384)]


class Sides(NamedTuple):
    """The sizes of the inputs beside the nodes' rows."""

    edges: int = 0
    graphs: int = 0
    items: int = 0  # the features of an edge that is being predicted
    flows: int = 1
    is_timed: bool = False


NO_SIDES = Sides()


class Architecture(Section):
    engine: Literal["native", "dgl"] = "native"
    """Whose layers compute: graphmill's own, or those of `dgl.nn`."""
    layers: Annotated[int, Field(ge=1, le=64)] | None = None
    """Hops that a prediction can see."""
    hidden: Width | None = None
    """The width between layers."""
    dropout: Probability = 0.5
    """Between layers."""
    input_dropout: Probability = 0.0
    """On the features."""
    embedding: Width | None = None
    """The width of the input rows, for nodes with no features or of several types. Default: `hidden`."""
    categories: tuple[str, ...] = ()
    """Feature columns of nodes, edges or graphs that hold codes or names, and not amounts."""
    ignore: tuple[str, ...] = ()
    """Columns of nodes, edges or graphs that the model must not read."""

    in_dgl: ClassVar[bool] = False
    reads_edges: ClassVar[bool] = True
    reads_features: ClassVar[bool] = True

    def fitting_width(self, wanted: int) -> int:
        """Return the least `hidden`, from `wanted` up, that any attention heads divide."""
        heads = getattr(self, "heads", 1)
        return heads * -(-wanted // heads)

    @abstractmethod
    def build(self, inputs: int, outputs: int | None, sides: Sides = NO_SIDES) -> "Network":
        """With no `outputs`, the network ends in hidden rows, for a head to read."""

    def fitted(self, graph: Graph, nodes: np.ndarray) -> Self:
        """Choose what depends on the training nodes, and refuse what this machine could not build."""
        return self

    def model_post_init(self, context: object) -> None:
        if self.engine == "dgl" and not self.in_dgl:
            raise ValueError("engine dgl has sage, gat, gcn and gin. Use one of those, or engine native.")

    @property
    def reads_degrees(self) -> bool:
        """Whether blocks must say how many neighbours their nodes have in the whole graph."""
        return False

    @property
    def reads_edge_features(self) -> bool:
        return False

    @property
    def reads_relations(self) -> bool:
        """Whether each relation has its own weights."""
        return False

    @property
    def needs_whole_graphs(self) -> bool:
        """Whether a node's output depends on all of its graph, so that no sample will do."""
        return False

    @property
    def is_layered(self) -> bool:
        """Whether the network can be run one layer at a time over all nodes."""
        return False

    @property
    def ends_in_projection(self) -> bool:
        """Whether every layer is hidden, and a linear map of the last gives the outputs."""
        return True

    @property
    def is_fused(self) -> bool:
        """Whether it is written in the fused kernels alone, which take padded blocks and bfloat16."""
        return False


class Network(nn.Module, ABC):
    """Messages make hidden rows, and `output` maps those to `width` values. A task may add a `head`."""

    def __init__(self, settings: Architecture, hidden: int, outputs: int | None = None) -> None:
        super().__init__()
        self.input_dropout, self.width = settings.input_dropout, outputs or hidden
        self.output = nn.Linear(hidden, outputs) if outputs else nn.Identity()
        self.table: NodeTable | None = None
        self.inputs: TypeInputs | None = None
        self.head: nn.Module = nn.Identity()
        self.register_state_dict_post_hook(_untie)

    @abstractmethod
    def propagate(self, x: Rows, blocks: Sequence[Block]) -> Tensor: ...

    def forward(self, x: Rows | TypedRows, blocks: Sequence[Block]) -> Tensor:
        """Map the first block's input rows to the last block's output rows."""
        return self.output(self.hidden_rows(x, blocks))

    def hidden_rows(self, x: Rows | TypedRows, blocks: Sequence[Block]) -> Tensor:
        is_dropping = self.training and self.input_dropout
        if isinstance(x, TypedRows):
            assert self.inputs
            return self.propagate(self.inputs(x, self.table, self.input_dropout * self.training), blocks)
        if self.table is not None:
            nodes, first = blocks[0].exactly_compacted
            x, blocks = self.table(nodes), [first, *blocks[1:]]
        elif is_dropping:
            x, blocks = rows_in_use(x, blocks)
        return self.propagate(ops.drop_out(x, self.input_dropout) if is_dropping else x, blocks)


def rows_in_use(x: Rows, blocks: Sequence[Block], *, exactly: bool = False) -> tuple[Rows, list[Block]]:
    """Return only the rows that the first block reads, and blocks that read those."""
    rows, first = blocks[0].led_by_destinations if exactly else blocks[0].compacted
    return ops.select(x, rows), [first, *blocks[1:]]


def _untie(module: nn.Module, state: dict[str, Tensor], *_: object) -> None:
    """safetensors refuses tensors that share memory, as tied weights do, or that have gaps."""
    seen = set()
    for name, value in state.items():
        if (address := value.untyped_storage().data_ptr()) in seen or not value.is_contiguous():
            state[name] = value.contiguous().clone()
        seen.add(address)
