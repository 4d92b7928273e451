"""Heads that read the rows of two nodes."""

import torch
from torch import Tensor, nn


class PairMlp(nn.Module):
    """One hidden layer over both ends' rows, their product, and the edge's own features."""

    def __init__(self, width: int, outputs: int, edge_width: int = 0, *, symmetric: bool = False) -> None:
        super().__init__()
        self.source, self.product = nn.Linear(width, width, bias=False), nn.Linear(width + edge_width, width)
        self.destination = self.source if symmetric else nn.Linear(width, width, bias=False)
        self.output = nn.Linear(width, outputs)

    def forward(self, src: Tensor, dst: Tensor, features: Tensor | None = None) -> Tensor:
        joint = src * dst if features is None else torch.cat([src * dst, features], dim=1)
        return self.output((self.source(src) + self.destination(dst) + self.product(joint)).relu())


class Bilinear(nn.Module):
    """A scorer maps [rows, 1, width] and [rows or 1, others, width] to [rows, others]."""

    def __init__(self, width: int, kind: str) -> None:
        super().__init__()
        self.diagonal = nn.Parameter(torch.ones(width)) if kind == "distmult" else None
        self.bias = nn.Parameter(torch.zeros(()))

    def forward(self, src: Tensor, others: Tensor) -> Tensor:
        src = src if self.diagonal is None else src * self.diagonal
        return (src[:, 0] @ others[0].T if len(others) == 1 else (src * others).sum(2)) + self.bias


class MlpScorer(PairMlp):
    def __init__(self, width: int, directed: bool) -> None:
        super().__init__(width, 1, symmetric=not directed)

    def forward(self, src: Tensor, dst: Tensor, features: Tensor | None = None) -> Tensor:
        return super().forward(src, dst)[..., 0]


def group_scores(head: nn.Module, groups: Tensor, is_turned: Tensor | None) -> Tensor:
    """Score the first of each group with the others. Only the MLP tells a source from a destination."""
    first, others = groups[:, :1], groups[:, 1:]
    if is_turned is None or not isinstance(head, MlpScorer):
        return head(first, others)
    return torch.where(is_turned[:, None], head(others, first), head(first, others))
