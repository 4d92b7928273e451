"""Principal neighbourhood aggregation (Corso et al. 2020): four aggregators, each at three scales."""

from typing import Literal, Self

import numpy as np
from pydantic import PositiveFloat
from torch import Tensor

from graphmill.samplers import Block
from graphmill.storage.graph import Graph
from graphmill.trainer import ops
from graphmill.trainer.models.layer import Layer, Shape, glorot
from graphmill.trainer.models.mpnn import MessageLayer, Pairwise


class Pna(Pairwise):
    type: Literal["pna"] = "pna"
    log_degree: PositiveFloat | None = None
    """The log(1 + degree) at which the scales are 1. Default: its mean over the training nodes."""

    def fitted(self, graph: Graph, nodes: np.ndarray) -> Self:
        typical = float(np.log1p(np.diff(graph.offsets)[nodes]).mean())
        return super().fitted(graph, nodes).with_defaults(log_degree=typical or 1.0)

    def layer(self, shape: Shape) -> Layer:
        assert self.hidden and self.log_degree
        return _PnaLayer(shape, self.hidden, self.log_degree)


class _PnaLayer(MessageLayer):
    def __init__(self, shape: Shape, width: int, log_degree: float) -> None:
        super().__init__(shape, width)
        self.others, self.log_degree = glorot(4 * width, 3 * shape.outputs), log_degree

    def reduce(self, sent: Tensor, received: Tensor, block: Block) -> Tensor:
        assert block.degrees is not None
        summary = ops.summarise_pairs(sent, received, block)
        plain, amplified, attenuated = ops.linear(summary, self.others).chunk(3, dim=1)
        scale = block.degrees.clamp(min=1).log1p()[:, None] / self.log_degree
        return plain.addcmul(amplified, scale).addcmul_(attenuated, 1 / scale)
