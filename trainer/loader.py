"""Batches with their features and labels attached, for a training loop of the user's own."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from pydantic import TypeAdapter
from torch import Tensor

from graphmill.common.errors import InputError, suggest
from graphmill.common.keys import derive
from graphmill.common.section import as_input_error
from graphmill.samplers import Batch, Block, Sampler
from graphmill.samplers.base import DEFAULT_LAYERS
from graphmill.storage.graph import Graph
from graphmill.storage.graph_tables import Nodes
from graphmill.trainer import ops
from graphmill.trainer.encoder_fitting import nearby_items
from graphmill.trainer.features import Encoder, Reserved, given_features, require_known
from graphmill.trainer.models.interop import Inputs
from graphmill.trainer.tasks import AnyTask, Objective, OnNodes, Splits
from graphmill.trainer.tasks.splits import parts_of


class Loader:
    """Each pass is the next epoch: shuffled and sampled afresh, and repeatable from `seed`.

    The seeds are the nodes of `split`, or the given ids. With no labels and no splits, all nodes train.
    Features are encoded, and classes numbered, from the training rows, as `train` does it.
    With several node types, each has its own columns of `x`, and one with no features has a flag.
    `categories` and `ignore` are as in a job's `model`.
    """

    def __init__(
        self,
        graph: Graph,
        sampler: Sampler,
        *,
        split: str = "train",
        seeds: Any = None,
        task: OnNodes | dict[str, Any] | None = None,
        categories: Sequence[str] = (),
        ignore: Sequence[str] = (),
        shuffle: bool = True,
        seed: int = 0,
    ) -> None:
        self.shuffle, self.seed, self.epoch = shuffle, seed, 0
        require_known(graph.types, categories, ignore)
        self._choices = {"categories": categories, "ignore": ignore}
        with as_input_error("task"):
            chosen: object = TypeAdapter(AnyTask).validate_python(task or {})
        if not isinstance(chosen, OnNodes):
            raise InputError("A Loader's seeds are nodes. Use a task with node labels, or train with a job.")
        self._task = chosen.spelled_as(graph)
        self.graph = graph = self._task.focus(graph)
        self._is_labelled = task is not None or self._task.label in graph.node_type.columns
        if split not in Splits._fields:
            raise InputError(f"There is no split {split!r}. {suggest(split, Splits._fields)}")
        self.seeds = getattr(self._splits, split) if seeds is None else graph.find(seeds)
        if not len(self.seeds) and seeds is None:
            raise InputError(f"No node is in the split {split!r}. Name the label and split in `task`.")
        if split == "train":
            self.graph = self._task.training_graph(graph, sampler)
        self.sampler = sampler.resolved(self.graph, self.seeds, sampler.fixed_layers or DEFAULT_LAYERS)

    def __len__(self) -> int:
        return self.sampler.steps(self.graph, self.seeds)

    def __iter__(self) -> Iterator["LoadedBatch"]:
        self.epoch += 1
        key = derive(self.seed, "epoch", self.epoch)
        return (
            LoadedBatch(batch, self)
            for batch in self.sampler.epoch(self.graph, self.seeds, key, shuffle=self.shuffle)
        )

    @property
    def num_features(self) -> int:
        return sum(encoder.width for encoder in self._usable_encoders)

    def notes(self) -> list[str]:
        """Say which columns `x` is made of and how, and which are left out."""
        return [note for encoder in self._encoders for note in encoder.notes()]

    @property
    def classes(self) -> list[Any]:
        """The label that each class number stands for."""
        return getattr(self._objective, "values", [])

    @cached_property
    def _splits(self) -> Splits:
        if self._is_labelled:
            return self._task.splits(self.graph)
        if "split" in self.graph.node_type.columns:
            return Splits.of(parts_of(self.graph, self.graph, "split"), np.ones(self.graph.count, bool))
        every = np.arange(self.graph.count)
        return Splits(every, every[:0], every[:0])

    @cached_property
    def _encoders(self) -> list[Encoder]:
        own, *others = self.graph.types
        rows, reserved = self._splits.train, Reserved.by(self._task)
        latest = np.inf if own.times is None else own.times[rows].max()
        encoders = [self._fit_other_type(nodes, nodes.rows_until(latest)) for nodes in others]
        if given_features(own, self._choices["ignore"]) is None:
            if not self._is_labelled:  # any column could be the label of the user's loop
                return [Encoder(), *encoders]
            reserved = reserved._replace(targets=self._targets.numpy()[rows])
        return [Encoder.fit(own, rows, reserved, **self._choices), *encoders]

    def _fit_other_type(self, nodes: Nodes, rows: np.ndarray) -> Encoder:
        reserved = Reserved.by(self._task)
        if self._is_labelled:
            owners = nearby_items(self.graph, self.graph.types[0], self._splits.train, nodes)
            nearby = ((self._targets.numpy()[each[rows]], each[rows]) for each in owners)
            reserved = reserved._replace(nearby=nearby)
        return Encoder.fit(nodes, rows, reserved, **self._choices)

    @property
    def _usable_encoders(self) -> list[Encoder]:
        if not any(encoder.parts for encoder in self._encoders):
            raise InputError(
                "The nodes have no features for `x`. List their columns in data.nodes.features"
                f"{'' if self._is_labelled else ', or name the label in `task` to use all the others'}."
            )
        return self._encoders

    @cached_property
    def _features(self) -> list[ops.Rows]:
        return [own.encode(nodes) for own, nodes in zip(self._usable_encoders, self.graph.types, strict=True)]

    @cached_property
    def _objective(self) -> Objective:
        return self._task.fit(self.graph, self._splits)

    @cached_property
    def _targets(self) -> Tensor:
        return self._objective.targets(self.graph)


@dataclass(frozen=True)
class LoadedBatch:
    """`x` goes through `blocks` in turn, to one row for each of `nodes`. Parts are made on first use."""

    indices: Batch
    _loader: Loader

    @property
    def blocks(self) -> list[Block]:
        """One for each layer. In each, the destinations are the first of the sources."""
        first, *others = self.indices.blocks
        return [first.led_by_destinations[1], *others]

    @property
    def input_nodes(self) -> Tensor:
        """The node number of each row of `x`."""
        return self.indices.blocks[0].led_by_destinations[0]

    @property
    def nodes(self) -> Tensor:
        """The node number of each output row: the seeds, less any repeats."""
        return self.indices.blocks[0].selves[: self.indices.blocks[-1].num_dst]

    @property
    def ids(self) -> pa.ChunkedArray:
        """The user's id of each output row."""
        return self._loader.graph.ids.take(self.nodes.numpy())

    @property
    def loss_weight(self) -> float | Tensor:
        """What to multiply each row's loss by before summing. GraphSAINT's differ from row to row."""
        return self.indices.loss_weight

    @cached_property
    def x(self) -> Tensor:
        nodes, parts = self.input_nodes, self._loader._features
        if len(parts) == 1:
            return ops.dense_rows(ops.select(parts[0], nodes))
        columns = []
        for kind, part in zip(self._loader.graph.types, parts, strict=True):
            is_own = (nodes >= kind.start) & (nodes < kind.span.stop)
            rows = ops.dense_rows(ops.select(part, nodes[is_own] - kind.start))
            columns.append(rows.new_zeros(len(nodes), rows.shape[1]).index_put_((is_own,), rows))
        return torch.cat(columns, dim=1)

    @cached_property
    def y(self) -> Tensor:
        """Each output row's class number (-100, which torch's losses ignore, for none), flags or amount."""
        return self._loader._targets[self.nodes]

    def to_dgl(self) -> list[Any]:
        """Return a DGL block for each layer, with node numbers under `dgl.NID`, `feat` and `label`."""
        nodes, has_features = self.input_nodes, any(encoder.parts for encoder in self._loader._encoders)
        x = self.x if has_features else torch.empty(len(nodes), 0)
        blocks = Inputs(x, self.blocks).to_dgl()
        for block in blocks:
            block.srcdata["_ID"] = nodes[: block.num_src_nodes()]
            block.dstdata["_ID"] = nodes[: block.num_dst_nodes()]
        if self._loader._is_labelled:
            blocks[-1].dstdata["label"] = self.y
        return blocks

    def to_pyg(self) -> Any:
        """Return a PyG `Data` with `x`, `n_id`, `y`, `batch_size`, and `layers` of (edge_index, size)."""
        data = Inputs(self.x, self.blocks).to_pyg()
        data.n_id, data.y = self.input_nodes, self.y if self._loader._is_labelled else None
        return data
