"""Blocks on a GPU, and how anything made of tensors gets there."""

from collections.abc import Callable
from dataclasses import fields, is_dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from graphmill.samplers.batch import Block
from graphmill.samplers.cuda import kernels


class DeviceBlock(Block):
    """A block that may be padded: `num_dst` and `num_edges` are then upper bounds."""

    @cached_property
    def destinations(self) -> Tensor:
        return kernels.rows_of(self.offsets, torch.arange(self.num_edges, device=self.offsets.device))

    @cached_property
    def transposed(self) -> tuple[Tensor, ...]:
        return kernels.transpose(self.offsets, self.sources, self.num_src)

    @property
    def exactly_compacted(self) -> tuple[Tensor, Block]:
        rows, block = self.compacted
        rows = rows[rows != kernels.PADDING]
        return rows, replace(block, num_src=len(rows))

    def _relabel(self) -> tuple[Tensor, ...]:
        return kernels.relabel(torch.cat([self.selves, self.sources]), self.num_src)

    def _insert_selves(self, values: Tensor, selves: Tensor) -> Tensor:
        return kernels.insert_selves(self.offsets, values, selves)


def map_tensors[Tree](function: Callable[[Tensor], Tensor], tree: Tree) -> Tree:
    """Rebuild nested dataclasses, tuples and lists around `function` of each tensor, for use on a GPU.

    What is shared stays shared, so a subgraph that serves every layer is moved and indexed once.
    """
    return _rebuild(function, tree, {})


def uncached[Tree](tree: Tree) -> Tree:
    """Return the same tensors in new blocks, which have none of their cached properties yet."""
    return map_tensors(lambda tensor: tensor, tree)


def tensors_in(tree: object) -> list[Tensor]:
    found: list[Tensor] = []

    def note(tensor: Tensor) -> Tensor:
        found.append(tensor)
        return tensor

    map_tensors(note, tree)
    return found


def _rebuild(function: Callable[[Tensor], Tensor], part: Any, done: dict[int, Any]) -> Any:
    if id(part) in done:
        return done[id(part)]
    new = part
    if isinstance(part, Tensor):
        new = function(part)
    elif type(part) in (tuple, list):
        new = type(part)(_rebuild(function, item, done) for item in part)
    elif is_dataclass(part):
        kind: Any = DeviceBlock if isinstance(part, Block) else type(part)
        new = kind(**{f.name: _rebuild(function, getattr(part, f.name), done) for f in fields(part)})
    done[id(part)] = new
    return new
