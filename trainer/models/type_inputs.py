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
    """`widths` has 0 for a type that learns its rows."""

    def __init__(self, widths: list[int], width: int) -> None:
        super().__init__()
        self.widths, self.width = widths, width


class SideBySide(TypeInputs):
    """A type has its own columns and a flag, so the first layer is its map, and inputs need no gradient."""

    def __init__(self, widths: list[int]) -> None:
        super().__init__(widths, sum(widths) + len(widths))

    def forward(self, x: TypedRows, table: NodeTable | None, dropout: float = 0.0) -> Tensor:
        parts = [ops.dense_rows(ops.drop_out(part, dropout) if dropout else part) for part in x.parts]
        out, column = ops.zeros(parts[0], sum(map(len, parts)), self.width), 0
        for part, rows in zip(parts, out.split(list(map(len, parts))), strict=True):
            rows[:, column], rows[:, column + 1 : column + 1 + part.shape[1]] = 1, part
            column += 1 + part.shape[1]
        return out


class Projected(TypeInputs):
    """A linear map for each type that has features."""

    def __init__(self, widths: list[int], width: int) -> None:
        super().__init__(widths, width)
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
            rows.append((ops.dense_rows(part) if weight is None else ops.project(part, weight)).add_(bias))
        return ops.join(rows)
