"""Which worker owns which nodes."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from graphmill.samplers import Share
from graphmill.trainer.team import Machine, Placement


@dataclass(frozen=True)
class Layout:
    """Each worker owns an equal range of node numbers, and so whole clusters but for two.

    The workers of a machine keep their ranges in one file, and each reads all of it directly.
    """

    bounds: np.ndarray  # of the workers' ranges
    own: range  # what this worker answers for, and computes in layer-wise inference
    features: range  # the nodes whose rows this machine holds
    edges: range  # and those whose neighbours it does
    shards_edges: bool

    @classmethod
    def of(cls, nodes: int, machines: list[Machine], rank: int, placement: Placement) -> Self:
        bounds = nodes * np.arange(len(machines) + 1) // len(machines)
        first = last = rank
        while first and machines[first - 1] == machines[rank]:
            first -= 1
        while machines[last + 1 : last + 2] == [machines[rank]]:
            last += 1
        shard, whole = range(bounds[first], bounds[last + 1]), range(nodes)
        return cls(
            bounds,
            own=range(bounds[rank], bounds[rank + 1]),
            features=whole if placement == "replicated" else shard,
            edges=shard if placement == "sharded_edges" else whole,
            shards_edges=placement == "sharded_edges",
        )

    def by_owner(self, nodes: np.ndarray) -> dict[int, np.ndarray]:
        """Return the places in `nodes` that each worker owns, for those that own any."""
        owners = (np.searchsorted(self.bounds, nodes, "right") - 1).astype(np.int16)  # so as to sort by radix
        groups = np.split(np.argsort(owners, kind="stable"), np.cumsum(np.bincount(owners))[:-1])
        return {owner: places for owner, places in enumerate(groups) if len(places)}


def within(nodes: np.ndarray, span: range) -> np.ndarray:
    return (nodes >= span.start) & (nodes < span.stop)


class SortedShare(Share):
    """Workers take a step's seeds in order of their numbers, so most go to the worker that owns them."""

    def of(self, items: np.ndarray) -> np.ndarray:
        return super().of(np.sort(items))
