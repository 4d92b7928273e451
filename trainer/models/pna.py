"""Principal neighbourhood aggregation (Corso et al. 2020): four aggregators, each at three scales."""

from typing import Literal, Self

import numpy as np
import torch
from pydantic import PositiveFloat
from torch import Tensor

from graphmill.samplers import Block
from graphmill.storage.graph import Graph
from graphmill.trainer import ops
from graphmill.trainer.models.layer import Layer, Shape, glorot
from graphmill.trainer.models.mpnn import PairLayer, Pairwise

_LEAST_VARIANCE = 1e-5  # the root has no gradient at zero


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


class _PnaLayer(PairLayer):
    def __init__(self, shape: Shape, width: int, log_degree: float) -> None:
        super().__init__(shape, width)
        self.others, self.log_degree = glorot(4 * width, 3 * shape.outputs), log_degree

    def gather(self, messages: Tensor, block: Block) -> Tensor:
        assert block.degrees is not None
        mean = ops.mean_edges(messages, block)
        variance = ops.mean_edges(ops.at_destinations(mean, block).sub_(messages).square(), block)
        extremes = ops.max_edges(messages, block), ops.min_edges(messages, block)
        summary = torch.cat([mean, *extremes, (variance + _LEAST_VARIANCE).sqrt()], dim=1)
        plain, amplified, attenuated = ops.linear(summary, self.others).chunk(3, dim=1)
        scale = block.degrees.clamp(min=1).log1p()[:, None] / self.log_degree
        return plain + amplified * scale + attenuated / scale
