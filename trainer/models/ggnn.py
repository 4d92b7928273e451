"""The gated graph network (Li et al. 2016): one GRU updates every node, at every step."""

from typing import Literal

from torch import Tensor, nn

from graphmill.samplers import Block
from graphmill.trainer import ops
from graphmill.trainer.models.layer import Hop, glorot
from graphmill.trainer.models.network import Sides
from graphmill.trainer.models.stack import Stacked


class Ggnn(Stacked):
    type: Literal["ggnn"] = "ggnn"

    @property
    def reads_degrees(self) -> bool:
        return True

    def hops(self, inputs: int, outputs: int | None, sides: Sides) -> list[Hop]:
        assert self.layers and self.hidden
        shared = glorot(self.hidden, self.hidden), nn.GRUCell(self.hidden, self.hidden), self.dropout
        return [_Step(None if i else glorot(inputs, self.hidden), *shared) for i in range(self.layers)]


class _Step(Hop):
    """`gru(sum(x[u] for each neighbour u) @ weight, x[v])`. The first step makes a state of features."""

    def __init__(
        self, start: nn.Parameter | None, weight: nn.Parameter, gru: nn.GRUCell, dropout: float
    ) -> None:
        super().__init__(len(weight if start is None else start), len(weight))
        self.start, self.weight, self.gru, self.dropout = start, weight, gru, dropout

    def prepare(self, x: ops.Rows) -> list[Tensor]:
        return [ops.dense_rows(x) if self.start is None else ops.project(x, self.start)]

    def from_prepared(self, prepared: list[Tensor], block: Block) -> Tensor:
        heard = ops.aggregate(prepared[0], block, block.sum_weights)
        state = self._update(heard, ops.take(prepared[0], block.selves))
        return ops.drop_out(state, self.dropout) if self.training and self.dropout else state

    def _update(self, heard: Tensor, state: Tensor) -> Tensor:
        """`gru(heard @ weight, state)`, in quicker products than torch's, and one fewer."""
        gru = self.gru
        told = ops.linear(heard, self.weight @ gru.weight_ih.T).add_(gru.bias_ih).chunk(3, dim=1)
        known = ops.linear(state, gru.weight_hh.T).add_(gru.bias_hh).chunk(3, dim=1)
        reset, keep = (told[0] + known[0]).sigmoid_(), (told[1] + known[1]).sigmoid_()
        return told[2].addcmul(reset, known[2]).tanh_().lerp(state, keep)
