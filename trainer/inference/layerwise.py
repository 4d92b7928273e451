"""Exact inference, one layer at a time, over only the nodes that the answer depends on."""

import tempfile
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from graphmill.common.buffers import aligned
from graphmill.common.files import map_for_writing, scratch_folder
from graphmill.common.memory import memory_limit
from graphmill.samplers import Block
from graphmill.samplers.kernels import ALL, count_picks
from graphmill.samplers.layered import neighbour_block
from graphmill.storage.graph import Graph
from graphmill.trainer import ops
from graphmill.trainer.models import Hop, Stack
from graphmill.trainer.side_inputs import NO_SIDE_INPUTS, SideInputs

DEFAULT_MEMORY = min(3 * 2**30, memory_limit() // 6)
_CHUNK_VALUES = 2**22  # in a chunk's rows
_CHUNK_EDGES = 2**20

_Stream = Iterator[tuple[slice, Tensor]]


class Frontier:
    """Some nodes of a graph, ascending, which are the rows of one layer's input or output."""

    def __init__(self, graph: Graph, nodes: np.ndarray | None = None) -> None:
        self.graph = graph
        self.nodes = np.arange(graph.num_nodes, dtype=np.int32) if nodes is None else nodes
        self.is_whole = len(self.nodes) == graph.num_nodes
        self._edges_before = graph.offsets if self.is_whole else count_picks(graph.offsets, self.nodes, ALL)
        self.num_edges = int(self._edges_before[-1])

    def __len__(self) -> int:
        return len(self.nodes)

    def widened(self) -> "Frontier":
        """Return these nodes and their in-neighbours."""
        if self.is_whole:
            return self
        if 2 * self.num_edges > len(self.graph.neighbours):  # finding the few to leave out would not pay
            return Frontier(self.graph)
        reached = np.zeros(self.graph.num_nodes, bool)
        reached[self.nodes] = True
        for chunk in self.chunks(1):
            reached[neighbour_block(self.graph, self.nodes[chunk]).sources.numpy()] = True
        return Frontier(self.graph, np.flatnonzero(reached).astype(np.int32))

    def chunks(self, width: int, edge_width: int = 1) -> Iterator[slice]:
        """Cut the nodes so that no chunk has too many values or edges. A hub may be a chunk alone."""
        if not len(self):
            yield slice(0, 0)
        start, most_edges = 0, min(_CHUNK_EDGES, _CHUNK_VALUES // edge_width)
        while start < len(self):
            by_edges = (
                np.searchsorted(self._edges_before, self._edges_before[start] + most_edges, "right") - 1
            )
            stop = max(start + 1, min(start + _CHUNK_VALUES // width, int(by_edges)))
            yield slice(start, stop)
            start = stop

    def blocks(
        self, inputs: "Frontier", width: int, edge_width: int, side_inputs: SideInputs
    ) -> Iterator[tuple[slice, Block]]:
        """Yield every edge into these nodes, chunk by chunk, as blocks on the rows of `inputs`."""
        row_of = np.empty(self.graph.num_nodes, np.int32)
        row_of[inputs.nodes] = np.arange(len(inputs))
        for chunk in self.chunks(width, edge_width):
            block = neighbour_block(self.graph, self.nodes[chunk])
            block = side_inputs.add_to_block(self.graph, block, self.nodes[chunk], block.sources.numpy())
            yield chunk, block if inputs.is_whole else block.reading(row_of, len(inputs))


class Inference:
    """Computes the outputs of some nodes with all of their neighbours. One plan serves many passes.

    Layers' outputs stay in private memory up to `memory` bytes, and go to mapped scratch files beyond it.
    """

    def __init__(
        self, graph: Graph, nodes: np.ndarray | None, depth: int, memory: int = DEFAULT_MEMORY
    ) -> None:
        self._memory, self._held = memory, 0
        self._frontiers = [Frontier(graph, nodes)]
        for _ in range(depth):
            self._frontiers.insert(0, self._frontiers[0].widened())
        self.num_edges = sum(frontier.num_edges for frontier in self._frontiers[1:])

    @torch.no_grad()
    def run(
        self, network: Stack, features: Any, side_inputs: SideInputs = NO_SIDE_INPUTS
    ) -> Iterator[tuple[np.ndarray, Tensor]]:
        """Yield (nodes, outputs) of the first `depth` layers, chunk by chunk, in ascending order of nodes."""
        rows: ops.Rows | _Stream = features
        self._held, self._side_inputs = 0, side_inputs
        if encode := network.inputs:
            first = self._frontiers[0]
            chunks = first.chunks(max(encode.width, *encode.widths))
            rows = ((chunk, encode(features.rows_of(first.nodes[chunk]), network.table)) for chunk in chunks)
        for layer, (inputs, outputs) in zip(network, pairwise(self._frontiers), strict=False):
            rows = self._apply(layer, rows, inputs, outputs)
        assert isinstance(rows, Iterator)
        for chunk, out in rows:
            yield self._frontiers[-1].nodes[chunk], out.float()

    def _apply(self, layer: Hop, rows: ops.Rows | _Stream, inputs: Frontier, outputs: Frontier) -> _Stream:
        """Store what the layer reads, and return its output rows, which are made on demand."""
        is_sparse = isinstance(rows, ops.SparseRows)
        width = layer.outputs if is_sparse else max(layer.inputs, layer.outputs)
        sizes = width, max(layer.inputs, layer.outputs) if layer.makes_edge_rows else 1
        if is_sparse or layer.projects_first(len(inputs), len(outputs), outputs.num_edges):
            # Projecting each chunk as it comes means that the wide rows are never stored.
            chunks = rows if isinstance(rows, Iterator) else self._feature_chunks(rows, inputs, width)
            prepared = self._store(((chunk, layer.prepare(x)) for chunk, x in chunks), len(inputs))
            return (
                (chunk, layer.from_prepared(*self._operands(prepared, block)))
                for chunk, block in outputs.blocks(inputs, *sizes, self._side_inputs)
            )
        if isinstance(rows, Iterator):
            stored = self._store(((chunk, [x]) for chunk, x in rows), len(inputs))
        else:
            stored, inputs = [rows], Frontier(inputs.graph)
        operands = (
            (chunk, self._operands(stored, block))
            for chunk, block in outputs.blocks(inputs, *sizes, self._side_inputs)
        )
        return ((chunk, layer.from_inputs(x, block)) for chunk, ((x,), block) in operands)

    def _store(self, chunks: Iterator[tuple[slice, list[Tensor]]], rows: int) -> list[Any]:
        """Collect the chunks. What was stored before is in use until the last of them is made."""
        stored: list[Any] = []
        before = self._held
        for chunk, parts in chunks:
            stored += [self._allocate(rows, part) for part in parts[len(stored) :]]
            for whole, part in zip(stored, parts, strict=True):
                whole[chunk] = part
        self._held -= before
        return stored

    def _feature_chunks(
        self, features: ops.Rows, inputs: Frontier, width: int
    ) -> Iterator[tuple[slice, ops.Rows]]:
        for chunk in inputs.chunks(width):
            yield chunk, self._select(features, torch.from_numpy(inputs.nodes[chunk]))

    # Other sites override the three methods below.

    def _select(self, features: Any, nodes: Tensor) -> ops.Rows:
        return ops.select(features, nodes)

    def _operands(self, stored: list[Any], block: Block) -> tuple[list[Tensor], Block]:
        return stored, block

    def _allocate(self, rows: int, like: Tensor) -> Any:
        size = 4 * rows * like.shape[1]
        fits = self._held + size <= self._memory
        self._held += size * fits
        return host_matrix(rows, like.shape[1], private=fits or not size)


def host_matrix(rows: int, width: int, private: bool) -> Tensor:
    """Return float32 room in private memory, or else in a mapped scratch file."""
    if private:
        return torch.from_numpy(aligned(4 * rows * width).view(np.float32).reshape(rows, width))
    with tempfile.TemporaryFile(dir=scratch_folder()) as file:
        memory = map_for_writing(file.fileno(), 4 * rows * width)
    return torch.frombuffer(memory, dtype=torch.float32).view(rows, width)
