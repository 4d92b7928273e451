"""Operations on a row for each edge, for messages that are more than a weighted copy of their source."""

import torch
from torch import Tensor

from graphmill.samplers import Block
from graphmill.trainer.ops.graph import aggregate, take
from graphmill.trainer.ops.rows import drop_out


def at_sources(x: Tensor, block: Block) -> Tensor:
    """Map [num_src, width] to [edges, width]."""
    return take(x, block.sources)


def at_destinations(x: Tensor, block: Block) -> Tensor:
    """Map [num_dst, width] to [edges, width]."""
    return take(x, block.destinations.int())


def sum_edges(messages: Tensor, block: Block, weights: Tensor | None = None) -> Tensor:
    """Map [edges, width] to each destination's sum, under fixed weights if given."""
    return aggregate(messages, block.of_edges, weights)


def mean_edges(messages: Tensor, block: Block) -> Tensor:
    weights = (1 / block.counts)[block.destinations] if block.weights is None else block.weights
    return sum_edges(messages, block, weights)


def max_edges(messages: Tensor, block: Block) -> Tensor:
    """Map [edges, width] to each destination's greatest values, or zeros if it has no edges."""
    out = messages.new_full((block.num_dst, messages.shape[1]), -torch.inf)  # a zero could tie with a message
    out = out.scatter_reduce(0, block.destinations[:, None].expand_as(messages), messages, "amax")
    return out.masked_fill(block.counts[:, None] == 0, 0)


def attend_edges(messages: Tensor, scores: Tensor, block: Block, dropout: float = 0.0) -> Tensor:
    """Sum [edges, heads * width] messages under the softmax of [edges, heads] scores at each destination."""
    weights = (scores - at_destinations(max_edges(scores.detach(), block), block)).exp()
    weights = weights / at_destinations(sum_edges(weights, block), block)
    weights = drop_out(weights, dropout) if dropout else weights
    return sum_edges((messages.unflatten(1, (scores.shape[1], -1)) * weights[..., None]).flatten(1), block)
