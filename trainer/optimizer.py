"""Adam, which in a table of learned rows touches only those that the step used."""

from typing import Any

import torch
from torch import Tensor
from torch.optim.adam import adam

from graphmill.trainer.models import Network
from graphmill.trainer.team import Team

_FIRST, _SECOND, _EPSILON = 0.9, 0.999, 1e-8


class Adam:
    """`dense` are the parameters whose gradients the team must sum first. It sums the table's itself.

    torch's class takes a second to import its compiler, and on a small model checks for longer than it steps.
    """

    def __init__(self, network: Network, team: Team, lr: float, weight_decay: float) -> None:
        self._table, self._team = None if network.table is None else network.table.weight, team
        self._parameters, self._lr, self._weight_decay = dict(network.named_parameters()), lr, weight_decay
        self._states: dict[Tensor, dict[str, Tensor]] = {}
        self.dense = [parameter for parameter in network.parameters() if parameter is not self._table]

    def zero_grad(self) -> None:
        for parameter in self._parameters.values():
            parameter.grad = None

    @torch.no_grad()
    def step(self) -> None:
        if self._table is not None:
            self._step_rows(self._table, *self._summed_rows(self._table))
        self._step_dense([parameter for parameter in self.dense if parameter.grad is not None])

    def state_dict(self) -> dict[str, Tensor]:
        """Return `step/NAME`, `exp_avg/NAME` and `exp_avg_sq/NAME` for each parameter that has stepped."""
        return {
            f"{kind}/{name}": value
            for name, parameter in self._parameters.items()
            for kind, value in self._states.get(parameter, {}).items()
        }

    def load_state_dict(self, saved: dict[str, Tensor]) -> None:
        for key, value in saved.items():
            kind, name = key.split("/", 1)
            parameter = self._parameters[name]
            self._states.setdefault(parameter, {})[kind] = value.to(parameter.device)

    def _state_of(self, parameter: Tensor) -> dict[str, Tensor]:
        if not (state := self._states.setdefault(parameter, {})):
            state["step"] = torch.zeros((), device=parameter.device)
            state["exp_avg"], state["exp_avg_sq"] = torch.zeros_like(parameter), torch.zeros_like(parameter)
        return state

    def _step_dense(self, parameters: list[Any]) -> None:
        states = [self._state_of(parameter) for parameter in parameters]
        adam(
            parameters,
            [parameter.grad for parameter in parameters],
            exp_avgs=[state["exp_avg"] for state in states],
            exp_avg_sqs=[state["exp_avg_sq"] for state in states],
            max_exp_avg_sqs=[],
            state_steps=[state["step"] for state in states],
            lr=self._lr,
            weight_decay=self._weight_decay,
            beta1=_FIRST,
            beta2=_SECOND,
            eps=_EPSILON,
            fused=True,
            amsgrad=False,
            maximize=False,
        )

    def _summed_rows(self, table: Tensor) -> tuple[Tensor, Tensor]:
        """Workers exchange only the rows that they used. All add them in one order, and so stay alike."""
        grad, table.grad = table.grad, None
        rows, values = (
            (table.new_empty(0).long(), table[:0].detach())
            if grad is None
            else (grad._indices()[0], grad._values())
        )
        if self._team.share.size == 1:
            return rows, values  # a batch reads each row once
        rows, values = map(torch.cat, zip(*self._team.gather((rows.cpu(), values.cpu())), strict=True))
        rows, places = rows.unique(return_inverse=True)
        values = values.new_zeros(len(rows), values.shape[1]).index_add_(0, places, values)
        return rows.to(table.device), values.to(table.device)

    def _step_rows(self, table: Tensor, rows: Tensor, grad: Tensor) -> None:
        """The update of torch's SparseAdam."""
        state = self._state_of(table)
        step = float(state["step"].add_(1))
        mean = state["exp_avg"].index_select(0, rows).lerp_(grad, 1 - _FIRST)
        square = state["exp_avg_sq"].index_select(0, rows).lerp_(grad.square(), 1 - _SECOND)
        state["exp_avg"].index_copy_(0, rows, mean)
        state["exp_avg_sq"].index_copy_(0, rows, square)
        rate = self._lr * (1 - _SECOND**step) ** 0.5 / (1 - _FIRST**step)
        table.index_add_(0, rows, mean.div_(square.sqrt_().add_(_EPSILON)), alpha=-rate)
