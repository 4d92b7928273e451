"""Layer-wise inference on a GPU. The host cuts the chunks, and keeps any layer that does not fit."""

from typing import Any

import numpy as np
from torch import Tensor

from graphmill.samplers import Block
from graphmill.samplers.cuda import map_tensors
from graphmill.storage.graph import Graph
from graphmill.trainer.gpu.rows import HostRows, read, within_reach
from graphmill.trainer.gpu.runtime import Gpu
from graphmill.trainer.inference.layerwise import Inference

_LAYER_SHARE = 0.5  # of the free memory, for one stored matrix


class GpuInference(Inference):
    def __init__(self, gpu: Gpu, graph: Graph, nodes: np.ndarray | None, depth: int, memory: int) -> None:
        super().__init__(graph, nodes, depth, memory)
        self._gpu = gpu

    def _select(self, features: Any, nodes: Tensor) -> Tensor:
        return read(features, self._gpu.upload(nodes))

    def _operands(self, stored: list[Any], block: Block) -> tuple[list[Tensor], Block]:
        return within_reach(stored, map_tensors(self._gpu.upload, block))

    def _allocate(self, rows: int, like: Tensor) -> Any:
        if rows * like.shape[1] * like.itemsize <= _LAYER_SHARE * self._gpu.free_bytes():
            return like.new_empty(rows, like.shape[1])
        return HostRows(self._gpu, super()._allocate(rows, like), like.dtype)
