"""DeepWalk (Perozzi et al. 2014): a node's output is its learned row, and nothing else."""

from collections.abc import Sequence
from typing import ClassVar, Literal

from torch import Tensor

from graphmill.samplers import Block
from graphmill.trainer import ops
from graphmill.trainer.models.network import NO_SIDES, Architecture, Network, Sides


class DeepWalk(Architecture):
    type: Literal["deepwalk"] = "deepwalk"
    layers: Literal[1] = 1

    reads_edges: ClassVar[bool] = False
    reads_features: ClassVar[bool] = False

    def build(self, inputs: int, outputs: int | None, sides: Sides = NO_SIDES) -> Network:
        return _Lookup(self, inputs)


class _Lookup(Network):
    def propagate(self, x: ops.Rows, blocks: Sequence[Block]) -> Tensor:
        return ops.take(ops.dense_rows(x), blocks[0].selves)
