"""Layer-wise inference by all the workers together. Each computes and keeps its own nodes' rows."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from torch import Tensor

from graphmill.samplers import Block
from graphmill.samplers.layered import neighbour_block
from graphmill.storage.graph import Graph
from graphmill.trainer.inference.layerwise import Frontier, Inference
from graphmill.trainer.sharded.exchange import Exchange
from graphmill.trainer.sharded.layout import Layout
from graphmill.trainer.sharded.rows import SpreadRows
from graphmill.trainer.side_inputs import NO_SIDE_INPUTS, SideInputs
from graphmill.trainer.team import Team

_CHUNK_ROWS = 2**14


class _OwnPart(Frontier):
    """This worker's nodes of a frontier. Its sizes are the whole's, so that all workers choose alike."""

    def __init__(self, graph: Graph, is_member: np.ndarray, own: range, team: Team) -> None:
        self.graph, self._count = graph, int(is_member.sum())
        self.nodes = (np.flatnonzero(is_member[own.start : own.stop]) + own.start).astype(np.int32)
        self.mine = Frontier(graph, self.nodes)
        self.num_edges = sum(team.gather(self.mine.num_edges))

    def __len__(self) -> int:
        return self._count

    def chunks(self, width: int, edge_width: int = 1) -> Iterator[slice]:
        return self.mine.chunks(width, edge_width)

    def blocks(
        self, inputs: Frontier, width: int, edge_width: int, side_inputs: SideInputs
    ) -> Iterator[tuple[slice, Block]]:
        return (
            (chunk, neighbour_block(self.graph, self.nodes[chunk]))
            for chunk in self.chunks(width, edge_width)
        )


class ShardedInference(Inference):
    """Every worker must make one, and run it to its end. `nodes=None` means this worker's own."""

    def __init__(
        self,
        graph: Graph,
        nodes: np.ndarray | None,
        depth: int,
        memory: int,
        team: Team,
        exchange: Exchange,
        layout: Layout,
        upload: Callable[[Any], Any],
    ) -> None:
        self._memory, self._held, self._asked = memory, 0, nodes
        self._team, self._exchange, self._layout, self._upload = team, exchange, layout, upload
        self._offered: list[SpreadRows] = []
        self._stores = 0
        is_member = np.full(graph.num_nodes, nodes is None)
        parts: list[_OwnPart] = []
        for _ in range(depth + 1):
            if nodes is not None:
                is_member[parts[-1].mine.widened().nodes if parts else nodes] = True
                team.unite(is_member)
            parts.append(_OwnPart(graph, is_member, layout.own, team))
        self._frontiers = [*reversed(parts)]
        self.num_edges = sum(frontier.num_edges for frontier in self._frontiers[1:])

    def run(
        self, network: Any, features: Any, side_inputs: SideInputs = NO_SIDE_INPUTS
    ) -> Iterator[tuple[np.ndarray, Tensor]]:
        assert side_inputs.is_empty, "a model that reads them is not sharded"
        outputs = super().run(network, features)
        if self._asked is None:
            yield from outputs
        else:
            nodes = self._frontiers[-1].nodes
            (rows,) = self._spread(((_span(nodes, some), [out]) for some, out in outputs), nodes)
            for some in np.array_split(self._asked, 1 + len(self._asked) // _CHUNK_ROWS):
                yield some, self._upload(rows.take(some)).float()
        self._replace_offered([])

    def _apply(self, layer: Any, rows: Any, inputs: Frontier, outputs: Frontier) -> Any:
        self._inputs = inputs
        return super()._apply(layer, rows, inputs, outputs)

    def _store(self, chunks: Iterator[tuple[slice, list[Tensor]]], rows: int) -> list[Any]:
        return self._spread(chunks, self._inputs.nodes)

    def _spread(self, chunks: Iterator[tuple[slice, list[Tensor]]], nodes: np.ndarray) -> list[SpreadRows]:
        on_host = ((chunk, [part.cpu() for part in parts]) for chunk, parts in chunks)
        stored, layout = super()._store(on_host, len(nodes)), self._layout
        self._stores += 1
        spread = [
            SpreadRows(self._exchange, layout, f"layer {self._stores}.{i}", own.numpy(), layout.own, nodes)
            for i, own in enumerate(stored)
        ]
        self._replace_offered(spread)
        return spread

    def _replace_offered(self, matrices: list[SpreadRows]) -> None:
        """Wait until all have stored this layer. They have then done with the one before."""
        self._team.gather(None)
        for matrix in self._offered:
            matrix.withdraw()
        self._offered = matrices

    def _select(self, features: Any, nodes: Tensor) -> Tensor:
        return self._upload(features.gather(nodes.numpy())[0])  # all are local, and so in order

    def _operands(self, stored: list[Any], block: Block) -> tuple[list[Tensor], Block]:
        first, placed = stored[0].read_by(block)
        nodes = block.compacted[0].numpy()  # the matrices of a layer lie alike, so one block reads them all
        others = [rows.gather(nodes)[0] for rows in stored[1:]]
        return [self._upload(rows) for rows in (first, *others)], self._upload(placed)


def _span(nodes: np.ndarray, some: np.ndarray) -> slice:
    first = int(np.searchsorted(nodes, some[0])) if len(some) else 0
    return slice(first, first + len(some))
