"""The topology of a graph whose messages differ in relation or in time."""

import copy
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from graphmill.common.jit import kernel, prefetch
from graphmill.common.threads import in_slices
from graphmill.storage.graph_tables import Edges, Nodes
from graphmill.storage.times import ALWAYS, NOW
from graphmill.storage.topology import TIME, Hidden, Stream, Topology, count_edges, place_edges
from graphmill.storage.working_copy import new_arrays

_AHEAD = 16


class Flow(NamedTuple):
    """One way along a relation, or both ways if it is undirected. A model has weights for each."""

    edges: Edges
    is_reversed: bool

    @property
    def name(self) -> str:
        return "rev_" * self.is_reversed + self.edges.name

    @property
    def dst(self) -> Nodes:
        return self.edges.src if self.is_reversed else self.edges.dst


def flows_of(relations: list[Edges]) -> list[Flow]:
    reversed_too = [edges for edges in relations if edges.relation.directed and edges.relation.reverse]
    return [Flow(edges, False) for edges in relations] + [Flow(edges, True) for edges in reversed_too]


class RelationalTopology(Topology):
    """A node's neighbours lie in a slot for each flow that reaches its type, and within it oldest first.

    Slot j of node v is `segments[v * slots + j]` up to the next entry, so a fanout per relation is a choice
    within each segment, and what a seed may see is the start of one.
    """

    def __init__(self, types: list[Nodes], relations: list[Edges], hidden: Hidden) -> None:
        super().__init__(relations[0], sum(nodes.count for nodes in types), hidden)
        self.flows, self._span = flows_of(relations), range(self._nodes)
        self.is_timed = any(edges.is_timed for edges in relations)
        into = [[f for f, flow in enumerate(self.flows) if flow.dst is nodes] for nodes in types]
        self.slots = max(map(len, into))
        self.flow_of_slot = np.array([flows + [0] * (self.slots - len(flows)) for flows in into], np.int16)
        self.type_starts = np.array([*(nodes.start for nodes in types), self._nodes])
        self._slot_of_flow = {flow: slot for flows in into for slot, flow in enumerate(flows)}
        self._parts = [Topology(flow.edges, self._nodes, hidden) for flow in self.flows]

    @property
    def is_symmetric(self) -> bool:
        return all(flow.edges.relation.reverse or not flow.edges.relation.directed for flow in self.flows)

    @property
    def most_messages(self) -> int:
        return sum(part.most_messages for part in self._parts)

    def into(self, nodes: range) -> Self:
        part = copy.copy(self)
        vars(part).update(_span=nodes, _derived={})
        for name in ("csc", "newest"):
            vars(part).pop(name, None)
        return part

    @property
    def segments(self) -> np.ndarray:
        return self._bounds()[0]

    @cached_property
    def csc(self) -> list[np.ndarray]:
        return [self._bounds()[1], self._placed("neighbours", np.int32, None)]

    @property
    def flow_numbers(self) -> np.ndarray:
        """Each message's place in `flows`."""

        def build(path: Path) -> None:
            with new_arrays(path, flows=(np.int16, len(self.csc[1]))) as (flows,):
                _fill_flows(self.segments, self.type_starts, self.flow_of_slot, flows)

        return self.derive("flows", "", build)[0]

    @property
    def times(self) -> np.ndarray:
        """Each message's time. It is empty if there are none."""
        return self._placed("times", np.float64, TIME) if self.is_timed else np.empty(0)

    @cached_property
    def newest(self) -> float:
        return float(self.times.max(initial=ALWAYS))

    def coarsened(self, times: np.ndarray) -> np.ndarray:
        """Make one of all the times that see everything, so that their seeds can share rows."""
        return np.where(times >= self.newest, NOW, times)

    def segments_of(self, nodes: np.ndarray) -> np.ndarray:
        return (nodes.astype(np.int64)[:, None] * self.slots + np.arange(self.slots)).ravel()

    def lists_of(self, edges: Edges) -> tuple[np.ndarray, np.ndarray]:
        bounds = self.segments[self._slot_of_flow[self.flows.index(Flow(edges, False))] :]
        return bounds[:: self.slots][edges.dst.span], bounds[1 :: self.slots][edges.dst.span]

    def visible(self, nodes: np.ndarray, times: np.ndarray | None) -> np.ndarray:
        """Count, as [nodes, slots], the messages of each node's own time or earlier."""
        counts = np.empty((len(nodes), self.slots), np.int64)
        limits = times if times is not None and self.is_timed else np.empty(0)
        in_slices(
            _count_visible, len(nodes), 16 * counts.size, self.segments, self.times, nodes, limits, counts
        )
        return counts

    def _bounds(self) -> list[np.ndarray]:
        """Return the offsets of the segments, and those of the nodes."""

        def build(path: Path) -> None:
            segments = count_edges(self._messages(), self._nodes * self.slots, both_ways=False)
            layout = {"segments": (np.int64, len(segments)), "offsets": (np.int64, self._nodes + 1)}
            with new_arrays(path, **layout) as out:
                out[0][:], out[1][:] = segments, segments[:: self.slots]

        return self.derive("segments", "", build)

    def _place(self, value: str | None, out: np.ndarray) -> None:
        place_edges(self._messages(value), self.segments, out, both_ways=False)

    def _messages(self, value: str | None = None) -> Stream:
        """Yield sources, the segments that they go to, and any values."""
        for number, (flow, part) in enumerate(zip(self.flows, self._parts, strict=True)):
            for src, dst, *values in part.messages_into(self._span, value, backward=flow.is_reversed):
                yield src, dst * self.slots + self._slot_of_flow[number], *values

    def _inputs(self) -> list[object]:
        ways = [flow.is_reversed for flow in self.flows]
        return [*(part._inputs() for part in self._parts), ways, self._span, self.type_starts.tolist()]

    def _require_weights(self) -> None:
        if not any(flow.edges.relation.weight for flow in self.flows):
            super()._require_weights()


@kernel
def _fill_flows(
    segments: np.ndarray, starts: np.ndarray, flow_of_slot: np.ndarray, flows: np.ndarray
) -> None:
    kinds, slots = flow_of_slot.shape
    for kind in range(kinds):
        for segment in range(starts[kind] * slots, starts[kind + 1] * slots):
            flows[segments[segment] : segments[segment + 1]] = flow_of_slot[kind, segment % slots]


@kernel
def _count_visible(
    start: int,
    stop: int,
    segments: np.ndarray,
    times: np.ndarray,
    nodes: np.ndarray,
    limits: np.ndarray,
    counts: np.ndarray,
) -> None:
    slots = counts.shape[1]
    for i in range(start, stop):
        prefetch(segments, np.int64(nodes[min(i + _AHEAD, stop - 1)]) * slots)
        for slot in range(slots):
            segment = np.int64(nodes[i]) * slots + slot
            first, end = segments[segment], segments[segment + 1]
            if len(limits) and end > first and times[end - 1] > limits[i]:
                end = first + np.searchsorted(times[first:end], limits[i], "right")
            counts[i, slot] = end - first
