"""One class for each node."""

from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from pydantic import BaseModel
from torch import Tensor
from torch.nn import functional

from graphmill.common.errors import InputError, examples
from graphmill.common.section import Section
from graphmill.storage.graph import Graph
from graphmill.storage.ids import is_text
from graphmill.trainer.tasks.metrics import class_metrics, ranking_metrics
from graphmill.trainer.tasks.splits import Split, Splits, split_nodes

MAX_CLASSES = 10_000
UNKNOWN = -100  # the target of a missing or unseen label, which torch's losses ignore


class NodeClassification(Section):
    type: Literal["node_classification"] = "node_classification"
    label: str = "label"
    """The column to predict. Nodes without a label still pass messages."""
    split: Split | None = None
    """A column of train, val and test, or three fractions. Default: `split`, else [0.8, 0.1, 0.1]."""
    metric: Literal["accuracy", "f1_macro", "roc_auc", "average_precision", "loss"] | None = None
    """The validation score that picks the best epoch. Default: `accuracy`, or `roc_auc` for two classes."""

    def splits(self, graph: Graph) -> Splits:
        labels = graph.column(self.label)
        missing = labels.is_null(nan_is_null=True)
        if is_text(labels.type):
            missing = pc.or_kleene(missing, pc.equal(pc.utf8_trim_whitespace(labels), ""))
        return split_nodes(graph, self.split, ~missing.to_numpy())

    def held_out(self, graph: Graph) -> np.ndarray:
        """Return the validation and test nodes, labelled or not."""
        return np.concatenate(split_nodes(graph, self.split, np.ones(graph.num_nodes, bool))[1:])

    def fit(self, graph: Graph, splits: Splits) -> "Classes":
        """Learn the classes from the training rows."""
        place = f"The label column {self.label!r}"
        if self.label in graph.node_type.features:
            raise InputError(
                f"{place} is also a feature, which would give it away. Take it out of the features."
            )
        kind = graph.column_type(self.label)
        if not (
            is_text(kind) or pa.types.is_integer(kind) or pa.types.is_floating(kind) or kind == pa.bool_()
        ):
            raise InputError(f"{place} has the type {kind}. Classes must be integers, text or booleans.")
        values = sorted(pc.unique(graph.column(self.label).take(splits.train)).to_pylist())
        if fractional := [value for value in values if isinstance(value, float) and not value.is_integer()]:
            raise InputError(
                f"{place} holds {examples(fractional)}, which are amounts and not classes. Bin them."
            )
        if not 2 <= len(values) <= MAX_CLASSES:
            raise InputError(
                f"{place} has {len(values):,} distinct values in the training rows ({examples(values)}), "
                f"but classification needs from 2 to {MAX_CLASSES:,}."
            )
        if self.metric in ("roc_auc", "average_precision") and len(values) > 2:
            raise InputError(f"task.metric {self.metric} needs two classes, but there are {len(values)}.")
        metric = self.metric or ("roc_auc" if len(values) == 2 else "accuracy")
        return Classes(label=self.label, values=values, arrow_type=str(kind), metric=metric)


class Classes(BaseModel):
    """The fitted task. Output column i scores `values[i]`; of two classes, the later is the positive one."""

    label: str
    values: list[Any]
    arrow_type: str
    metric: str

    @property
    def outputs(self) -> int:
        return len(self.values)

    def targets(self, graph: Graph) -> Tensor:
        """Return each node's class number."""
        numbers = pc.index_in(graph.column(self.label), self._labels()).fill_null(UNKNOWN)
        return torch.from_numpy(numbers.to_numpy().astype(np.int64))

    def loss(self, out: Tensor, targets: Tensor) -> Tensor:
        """Return each row's loss."""
        return functional.cross_entropy(out, targets, reduction="none")

    def outcomes(self, out: Tensor, targets: Tensor) -> np.ndarray:
        """Keep of each row only what the metrics need, so that scoring many nodes takes little memory."""
        columns = [targets, out.argmax(1), out[:, 1] - out[:, 0], self.loss(out, targets)]
        return torch.stack([column.float() for column in columns], dim=1).cpu().numpy()

    def metrics(self, outcomes: np.ndarray) -> dict[str, float]:
        truth, guess, margin, loss = outcomes.T
        truth = np.where(truth == UNKNOWN, self.outputs, truth).astype(np.int64)
        metrics = class_metrics(truth, guess.astype(np.int64), self.outputs)
        if self.outputs == 2:
            metrics |= ranking_metrics(truth == 1, margin)
        return metrics | {"loss": float(loss.sum(dtype=np.float64) / max(1, (truth < self.outputs).sum()))}

    def merit(self, metrics: dict[str, float]) -> tuple[float, float]:
        """Return what ranks epochs, higher being better. The loss breaks ties."""
        return 0.0 if self.metric == "loss" else metrics.get(self.metric, 0.0), -metrics["loss"]

    def columns(self, out: Tensor) -> dict[str, Any]:
        """Return the prediction, in the label's own values, and each class's probability."""
        by_class = out.softmax(1).T.contiguous().cpu().numpy()
        scores = {f"score_{value}": column for value, column in zip(self.values, by_class, strict=True)}
        return {"prediction": self._labels().take(out.argmax(1).cpu().numpy()), **scores}

    def _labels(self) -> pa.Array:
        return pa.array(self.values, pa.type_for_alias(self.arrow_type))
