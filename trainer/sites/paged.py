"""Features that are larger than memory. They stay mapped, and the system reads in the rows that are used.

A kernel that meets an absent row waits for that one read. Many threads asking ahead keep the disk busy.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from torch import Tensor

from graphmill.common.threads import map_ahead
from graphmill.samplers import Batch, Block
from graphmill.trainer.inference.layerwise import DEFAULT_MEMORY, Inference
from graphmill.trainer.ops import Rows
from graphmill.trainer.sites.site import Site

_READS_IN_FLIGHT = 32
_PAGE_VALUES = 1024


class PagedSite(Site):
    notes = ("The features do not fit in memory, so each batch's rows are read from disk",)

    def epoch(self, seeds: np.ndarray, key: int, first_step: int) -> Iterator[Batch]:
        return map_ahead(lambda batch: self.load(batch)[1], super().epoch(seeds, key, first_step), ahead=1)

    def load(self, batch: Batch) -> tuple[Rows, Batch]:
        _page_in(self.features, batch.blocks[0].compacted[0])
        return self.features, batch

    def inference(self, nodes: np.ndarray | None, depth: int, memory: int = DEFAULT_MEMORY) -> Inference:
        return _PagedInference(self.graph.whole, nodes, depth, memory)


class _PagedInference(Inference):
    def _select(self, features: Any, nodes: Tensor) -> Rows:
        _page_in(features, nodes)
        return super()._select(features, nodes)

    def _operands(self, stored: list[Any], block: Block) -> tuple[list[Tensor], Block]:
        for matrix in stored:
            _page_in(matrix, block.compacted[0])
        return stored, block


def _page_in(matrix: Tensor, rows: Tensor) -> None:
    values, width = matrix.numpy().ravel(), matrix.shape[1]
    columns = np.unique([*range(0, width, _PAGE_VALUES), width - 1])  # one in each page of a row
    places = (width * np.sort(rows.numpy()).astype(np.int64)[:, None] + columns).ravel()
    for _ in map_ahead(values.take, np.array_split(places, _READS_IN_FLIGHT), _READS_IN_FLIGHT):
        pass
