"""Samplers: a graph, seed nodes and a random key go in, and a `Batch` of indices comes out."""

from graphmill.samplers.base import Sampler, Share
from graphmill.samplers.batch import Batch, Block
from graphmill.samplers.cluster import Cluster
from graphmill.samplers.grown import Bfs, Hybrid, Neighborhood, RandomWalk
from graphmill.samplers.layered import Full, Labor, Neighbor
from graphmill.samplers.saint import SaintEdge, SaintFrontier, SaintNode, SaintWalk
from graphmill.samplers.subgraph import Subgraph

__all__ = [
    "SAMPLERS",
    "Batch",
    "Bfs",
    "Block",
    "Cluster",
    "Full",
    "Hybrid",
    "Labor",
    "Neighbor",
    "Neighborhood",
    "RandomWalk",
    "SaintEdge",
    "SaintFrontier",
    "SaintNode",
    "SaintWalk",
    "Sampler",
    "Share",
    "Subgraph",
]

SAMPLERS: list[type[Sampler]] = [
    Neighbor,
    Labor,
    Neighborhood,
    RandomWalk,
    Hybrid,
    Bfs,
    SaintNode,
    SaintEdge,
    SaintWalk,
    SaintFrontier,
    Cluster,
    Full,
]
