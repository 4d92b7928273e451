"""The input rows of a graph with several node types, each kept at its own width."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch

from graphmill.samplers import Block, Sampler, Share
from graphmill.storage.graph import Graph
from graphmill.storage.graph_tables import Nodes
from graphmill.trainer import ops
from graphmill.trainer.features import Encoder, Encoders
from graphmill.trainer.inference.layerwise import DEFAULT_MEMORY, Inference
from graphmill.trainer.models.type_inputs import TypedRows
from graphmill.trainer.sites.fetching import Fetched, FetchingSite
from graphmill.trainer.team import GpuUse

Reader = Callable[[np.ndarray], ops.Rows]  # of some nodes' rows


class TypedSite(FetchingSite):
    """One machine's site for a graph with several node types."""

    def __init__(
        self, graph: Graph, encoders: Encoders, sampler: Sampler | None, share: Share, gpu: GpuUse | None
    ) -> None:
        super().__init__(graph, sampler, share, gpu, "float32")
        self.features = TypedFeatures(
            graph, encoders, partial(_local_rows, may_be_sparse=not gpu), self._upload
        )

    def epoch(self, seeds: np.ndarray, key: int, first_step: int) -> Iterator[Fetched]:
        return map(self._fetch, super().epoch(seeds, key, first_step))

    def inference(self, nodes: np.ndarray | None, depth: int, memory: int = DEFAULT_MEMORY) -> Inference:
        if self._gpu is None:
            return super().inference(nodes, depth, memory)
        from graphmill.trainer.gpu.inference import GpuInference

        return GpuInference(self._gpu, self.graph.whole, nodes, depth, memory)


class TypedFeatures:
    """`open_rows` gives the reader for a type with features, which may lie on other machines."""

    def __init__(
        self,
        graph: Graph,
        encoders: Encoders,
        open_rows: Callable[[Nodes, Encoder], Reader],
        upload: Callable[[Any], Any],
    ) -> None:
        self._starts, self._upload = np.array([nodes.start for nodes in graph.types[1:]]), upload
        self._readers: list[Reader] = []
        learned = 0
        for nodes, encoder in encoders.of_nodes(graph):
            if encoder.is_learned:
                self._readers.append(partial(_places_in_table, nodes.start - learned))
                learned += nodes.count
            else:
                self._readers.append(open_rows(nodes, encoder))

    def read_by(self, block: Block) -> tuple[TypedRows, Block]:
        """Return the rows that a block on the whole graph's nodes reads, and the block that reads those."""
        used, block = block.compacted
        order = np.argsort(
            np.searchsorted(self._starts, used.numpy(), "right").astype(np.int16), kind="stable"
        )
        places = np.empty(len(order), np.int32)
        places[order] = np.arange(len(order))
        return self._read(used.numpy()[order]), block.reading(places, len(places))

    def rows_of(self, nodes: np.ndarray) -> TypedRows:
        """Return some ascending nodes' rows, on the device."""
        return self._upload(self._read(nodes))

    def _read(self, nodes: np.ndarray) -> TypedRows:
        """A search needs only that the nodes lie type by type."""
        parts = np.split(nodes, np.searchsorted(nodes, self._starts))
        return TypedRows([read(part) for read, part in zip(self._readers, parts, strict=True)])


def _local_rows(nodes: Nodes, encoder: Encoder, *, may_be_sparse: bool) -> Reader:
    rows = encoder.encode(nodes, may_be_sparse=may_be_sparse)
    return lambda some: ops.select(rows, torch.from_numpy(some - nodes.start))


def _places_in_table(shift: int, nodes: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(nodes - shift)
