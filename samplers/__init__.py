"""Samplers: a graph, seed nodes and a random key go in, and a `Batch` of indices comes out."""

from graphmill.samplers.base import Sampler, Share
from graphmill.samplers.batch import Batch, Block
from graphmill.samplers.neighbor import Neighbor

__all__ = ["Batch", "Block", "Neighbor", "Sampler", "Share"]
