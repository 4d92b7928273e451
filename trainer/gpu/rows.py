"""Rows that a GPU reads: all in its memory, or on the host behind a cache."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from graphmill.samplers import Block
from graphmill.samplers.cuda import PADDING
from graphmill.trainer import ops
from graphmill.trainer.gpu.runtime import Gpu

_CHUNK_VALUES = 2**24


def copy_to(gpu: Gpu, host: Tensor, dtype: torch.dtype, rows: Tensor | None = None) -> Tensor:
    """Copy a mapped array, or some rows of it, in pieces, so that neither side needs room for a second."""
    count = len(host if rows is None else rows)
    copy = torch.empty(count, *host.shape[1:], dtype=dtype, device=gpu.device)
    step = max(1, _CHUNK_VALUES // max(1, host.shape[1:].numel()))
    for first in range(0, count, step):
        chunk = slice(first, first + step)
        copy[chunk] = host[chunk if rows is None else rows[chunk]]
    return copy


class HostRows:
    """A float32 matrix on the host, whose `hot` rows are also kept on the device."""

    def __init__(self, gpu: Gpu, host: Tensor, dtype: torch.dtype, hot: np.ndarray | None = None) -> None:
        self._gpu, self._host, self._dtype = gpu, host, dtype
        self._cache: tuple[Tensor, Tensor] | None = None
        if hot is not None and len(hot):
            slots = np.full(len(host), PADDING, np.int32)
            slots[hot] = np.arange(len(hot))
            self._cache = (
                copy_to(gpu, torch.from_numpy(slots), torch.int32),
                copy_to(gpu, host, dtype, torch.from_numpy(hot)),
            )

    def __setitem__(self, chunk: slice, rows: Tensor) -> None:
        assert self._cache is None, "a cached matrix is read-only"
        self._host[chunk] = rows

    def gather(self, rows: Tensor) -> Tensor:
        """Return these rows on the device, with zeros for padding. It waits for the current stream."""
        is_cold, width = rows != PADDING, self._host.shape[1]
        if self._cache:
            slots = torch.where(is_cold, self._cache[0][rows], PADDING)
            out, is_cold = ops.take(self._cache[1], slots), is_cold & (slots == PADDING)
        else:
            out = rows.new_zeros(len(rows), width, dtype=self._dtype)
        places = is_cold.nonzero()[:, 0]
        staged = self._gpu.pinned(self._host, len(places), width)
        torch.index_select(self._host, 0, rows[places].cpu(), out=staged)
        return out.index_copy_(0, places, self._gpu.upload(staged).to(self._dtype))


def read(store: Tensor | HostRows, rows: Tensor) -> Tensor:
    return store.gather(rows) if isinstance(store, HostRows) else ops.take(store, rows)


def within_reach(stores: Sequence[Tensor | HostRows], block: Block) -> tuple[list[Tensor], Block]:
    """Return the matrices that a block reads as tensors on the device, and the block that reads those."""
    if len(resident := [store for store in stores if isinstance(store, Tensor)]) == len(stores):
        return resident, block
    rows, block = block.compacted
    return [read(store, rows) for store in stores], block
