"""What the loop and inference know of any model: its settings, and a network from input rows to outputs."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Annotated, Literal, Self

from pydantic import Field
from torch import Tensor, nn

from graphmill.common.section import Probability, Section
from graphmill.samplers import Block
from graphmill.trainer import ops
from graphmill.trainer.ops import Rows


class Architecture(Section):
    engine: Literal["native", "dgl"] = "native"
    """Whose layers compute: graphmill's own, or those of `dgl.nn`."""
    layers: Annotated[int, Field(ge=1, le=64)] | None = None
    """Hops that a prediction can see."""
    hidden: Annotated[int, Field(ge=1, le=16384)] | None = None
    dropout: Probability = 0.5
    """Between layers."""
    input_dropout: Probability = 0.0
    """On the features."""

    @abstractmethod
    def build(self, inputs: int, outputs: int) -> "Network": ...

    def checked(self) -> Self:
        """Refuse, before any work starts, what this machine could not build."""
        return self

    @property
    def reads_degrees(self) -> bool:
        """Whether blocks must say how many neighbours their nodes have in the whole graph."""
        return False

    @property
    def is_layered(self) -> bool:
        """Whether the network can be run one layer at a time over all nodes."""
        return False

    @property
    def can_shard(self) -> bool:
        """Whether it reads nothing of the graph but its blocks' edges and rows."""
        return self.is_layered and not self.reads_degrees

    @property
    def is_fused(self) -> bool:
        """Whether it is written in the fused kernels alone, which take padded blocks and bfloat16."""
        return False


class Network(nn.Module, ABC):
    def __init__(self, settings: Architecture) -> None:
        super().__init__()
        self.input_dropout = settings.input_dropout
        self.register_state_dict_post_hook(_untie)

    @abstractmethod
    def propagate(self, x: Rows, blocks: Sequence[Block]) -> Tensor: ...

    def forward(self, x: Rows, blocks: Sequence[Block]) -> Tensor:
        """Map the first block's input rows to the last block's output rows."""
        if self.training and self.input_dropout:
            x, blocks = rows_in_use(x, blocks)
            x = ops.drop_out(x, self.input_dropout)
        return self.propagate(x, blocks)


def rows_in_use(x: Rows, blocks: Sequence[Block]) -> tuple[Rows, list[Block]]:
    """Return only the rows that the first block reads, and blocks that read those."""
    rows, first = blocks[0].compacted
    return ops.select(x, rows), [first, *blocks[1:]]


def _untie(module: nn.Module, state: dict[str, Tensor], *_: object) -> None:
    """safetensors refuses tensors that share memory, as tied weights do, or that have gaps."""
    seen = set()
    for name, value in state.items():
        if (address := value.untyped_storage().data_ptr()) in seen or not value.is_contiguous():
            state[name] = value.contiguous().clone()
        seen.add(address)
