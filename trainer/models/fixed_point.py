"""The original graph neural network (Scarselli et al. 2009): a contraction, iterated until it settles."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from graphmill.samplers import Block
from graphmill.trainer import ops
from graphmill.trainer.models.layer import glorot
from graphmill.trainer.models.network import NO_SIDES, Architecture, Network, Sides, rows_in_use


class FixedPoint(Architecture):
    type: Literal["fixed_point"] = "fixed_point"
    layers: Literal[1] = 1
    contraction: Annotated[float, Field(gt=0, le=0.99)] = 0.9
    """The most that a step can keep of a difference in states. Nearer 1 reaches further, in more steps."""
    tolerance: Annotated[float, Field(ge=1e-7, lt=1)] = 1e-3
    """Stop when no value changes by more than this share of the largest."""

    @property
    def needs_whole_graphs(self) -> bool:
        return True

    def build(self, inputs: int, outputs: int | None, sides: Sides = NO_SIDES) -> Network:
        return _Settling(self, inputs, outputs)


class _Settling(Network):
    """The state solves `h = tanh(x @ start + bias + mean(h[u] for each neighbour u) @ W)`.

    A mean and tanh stretch nothing, and W is `weight` scaled to a spectral norm of `contraction`.
    """

    def __init__(self, settings: FixedPoint, inputs: int, outputs: int | None) -> None:
        width = settings.hidden
        assert width
        super().__init__(settings, width, outputs)
        self.settings, self.bias = settings, nn.Parameter(torch.zeros(width))
        self.start = glorot(inputs, width)
        self.weight = nn.Parameter(nn.init.orthogonal_(torch.empty(width, width)))

    def propagate(self, x: ops.Rows, blocks: Sequence[Block]) -> Tensor:
        x, (block,) = rows_in_use(x, blocks, exactly=True)
        drive = ops.project(x, self.start).add_(self.bias)
        weight = self.weight * (self.settings.contraction / torch.linalg.matrix_norm(self.weight, 2))

        def step(state: Tensor) -> Tensor:
            return ops.linear(ops.aggregate(state, block), weight).add_(drive).tanh_()

        with torch.no_grad():
            state = self._settle(step, drive.tanh())
        if torch.is_grad_enabled():
            # The gradient at the fixed point solves g = incoming + Jᵀg, so no earlier step is kept.
            heard = ops.aggregate(probe := state.clone().requires_grad_(), block)
            state = step(state)
            slope, back = 1 - state.detach().square(), weight.detach().T

            def step_back(incoming: Tensor, g: Tensor) -> Tensor:
                (earlier,) = torch.autograd.grad(heard, probe, ops.linear(g * slope, back), retain_graph=True)
                return earlier.add_(incoming)

            state.register_hook(lambda incoming: self._settle(partial(step_back, incoming), incoming.clone()))
        dropout = self.settings.dropout
        return ops.drop_out(state, dropout) if self.training and dropout else state

    def _settle(self, step: Callable[[Tensor], Tensor], value: Tensor) -> Tensor:
        """It uses `value` as scratch."""
        tolerance = self.settings.tolerance
        for _ in range(2 * math.ceil(math.log(tolerance, self.settings.contraction)) if len(value) else 0):
            value, before = step(value), value
            if not _largest(before.sub_(value)) > tolerance * _largest(value):
                break
        return value


def _largest(values: Tensor) -> float:
    return max(map(abs, torch.stack(values.aminmax()).tolist()))
