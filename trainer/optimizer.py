"""Adam, which in a table of learned rows touches only those that the step used."""

from typing import Any

import torch
from torch import Tensor

from graphmill.trainer.models import Network
from graphmill.trainer.team import Team


class Adam(torch.optim.Adam):
    """`dense` are the parameters whose gradients the team must sum first. It sums the table's itself."""

    def __init__(self, network: Network, team: Team, lr: float, weight_decay: float) -> None:
        super().__init__(network.parameters(), lr, weight_decay=weight_decay, fused=True)
        self._table, self._team = None if network.table is None else network.table.weight, team
        self.dense = [parameter for parameter in network.parameters() if parameter is not self._table]

    def step(self, closure: Any = None) -> Any:
        if self._table is not None:
            self._step_rows(self._table, *self._summed_rows(self._table))
        return super().step(closure)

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

    @torch.no_grad()
    def _step_rows(self, table: Tensor, rows: Tensor, grad: Tensor) -> None:
        """The update of torch's SparseAdam, in the state of this one optimizer, which checkpoints hold."""
        state, settings = self.state[table], self.param_groups[0]
        if not state:
            state.update(
                step=torch.zeros(()), exp_avg=torch.zeros_like(table), exp_avg_sq=torch.zeros_like(table)
            )
        (first, second), step = settings["betas"], float(state["step"].add_(1))
        mean = state["exp_avg"].index_select(0, rows).lerp_(grad, 1 - first)
        square = state["exp_avg_sq"].index_select(0, rows).lerp_(grad.square(), 1 - second)
        state["exp_avg"].index_copy_(0, rows, mean)
        state["exp_avg_sq"].index_copy_(0, rows, square)
        rate = settings["lr"] * (1 - second**step) ** 0.5 / (1 - first**step)
        table.index_add_(0, rows, mean.div_(square.sqrt_().add_(settings["eps"])), alpha=-rate)
