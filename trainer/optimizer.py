"""Adam, which in a table of learned rows touches only those that the step used."""

from typing import Any

import torch
from torch import Tensor
from torch.optim.adam import adam

from graphmill.trainer.models import Network
from graphmill.trainer.team import Team


class Adam(torch.optim.Adam):
    """`dense` are the parameters whose gradients the team must sum first. It sums the table's itself."""

    def __init__(self, network: Network, team: Team, lr: float, weight_decay: float) -> None:
        super().__init__(network.parameters(), lr, weight_decay=weight_decay, fused=True)
        self._table, self._team = None if network.table is None else network.table.weight, team
        self.dense = [parameter for parameter in network.parameters() if parameter is not self._table]

    def zero_grad(self, set_to_none: bool = True) -> None:
        for parameter in self.param_groups[0]["params"]:
            parameter.grad = None

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        if self._table is not None:
            self._step_rows(self._table, *self._summed_rows(self._table))
        self._step_dense([parameter for parameter in self.dense if parameter.grad is not None])

    def _step_dense(self, parameters: list[Any]) -> None:
        """On a small model, torch's own `step` spends longer on its checks than on this."""
        settings, states = self.param_groups[0], [self._state_of(parameter) for parameter in parameters]
        adam(
            parameters,
            [parameter.grad for parameter in parameters],
            exp_avgs=[state["exp_avg"] for state in states],
            exp_avg_sqs=[state["exp_avg_sq"] for state in states],
            max_exp_avg_sqs=[],
            state_steps=[state["step"] for state in states],
            beta1=settings["betas"][0],
            beta2=settings["betas"][1],
            **{
                name: settings[name] for name in ("lr", "weight_decay", "eps", "fused", "amsgrad", "maximize")
            },
        )

    def _state_of(self, parameter: Tensor) -> dict[str, Tensor]:
        if not (state := self.state[parameter]):
            state["step"] = torch.zeros((), device=parameter.device)
            state["exp_avg"], state["exp_avg_sq"] = torch.zeros_like(parameter), torch.zeros_like(parameter)
        return state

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
        """The update of torch's SparseAdam, in the state of this one optimizer, which checkpoints hold."""
        state, settings = self._state_of(table), self.param_groups[0]
        (first, second), step = settings["betas"], float(state["step"].add_(1))
        mean = state["exp_avg"].index_select(0, rows).lerp_(grad, 1 - first)
        square = state["exp_avg_sq"].index_select(0, rows).lerp_(grad.square(), 1 - second)
        state["exp_avg"].index_copy_(0, rows, mean)
        state["exp_avg_sq"].index_copy_(0, rows, square)
        rate = settings["lr"] * (1 - second**step) ** 0.5 / (1 - first**step)
        table.index_add_(0, rows, mean.div_(square.sqrt_().add_(settings["eps"])), alpha=-rate)
