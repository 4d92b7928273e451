"""Nodes of several types have rows of several widths. These bring them to one."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from graphmill.trainer import ops
from graphmill.trainer.models.node_table import NodeTable


@dataclass(frozen=True, eq=False)
class TypedRows:
    """Input rows that lie type by type. A type that learns its rows gives their places in the table."""

    parts: list[ops.Rows]


class TypeInputs(nn.Module):
    """A linear map for each type that has features. `widths` has 0 for the others."""

    def __init__(self, widths: list[int], width: int) -> None:
        super().__init__()
        weights = {
            str(i): nn.init.xavier_uniform_(torch.empty(own, width)) for i, own in enumerate(widths) if own
        }
        self.weights = nn.ParameterDict(weights)
        self.biases = nn.Parameter(torch.zeros(len(widths), width))

    def forward(self, x: TypedRows, table: NodeTable | None, dropout: float = 0.0) -> Tensor:
        rows = []
        for i, (part, bias) in enumerate(zip(x.parts, self.biases, strict=True)):
            weight = self.weights.get(str(i))
            part = table(part) if table and weight is None else part
            part = ops.drop_out(part, dropout) if dropout else part
            rows.append((part if weight is None else ops.project(part, weight)) + bias)
        return torch.cat(rows)
