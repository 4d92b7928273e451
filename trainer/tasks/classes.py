"""Labels that are one class, or a list of classes."""

from typing import Any, Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from pydantic import PositiveFloat
from torch import Tensor
from torch.nn import functional

from graphmill.common.errors import InputError, examples, suggest
from graphmill.storage.arrow_types import is_text
from graphmill.storage.columns import Columns
from graphmill.trainer.tasks.metrics import class_metrics, label_set_metrics, ranking_metrics
from graphmill.trainer.tasks.objective import Objective

MAX_CLASSES = 10_000
_SHOWN_CLASSES = 30
UNKNOWN = -100  # the target of a missing or unseen label, which torch's losses ignore

ClassWeights = Literal["balanced"] | dict[Any, PositiveFloat] | None


class _Classed(Objective):
    """Output column i scores `values[i]`."""

    label: str
    values: list[Any]
    arrow_type: str
    weights: list[float] | None = None

    @property
    def outputs(self) -> int:
        return len(self.values)

    @property
    def summary(self) -> str:
        return f"{self.outputs} classes"

    def _weights_like(self, out: Tensor) -> Tensor | None:
        return None if self.weights is None else out.new_tensor(self.weights)

    def _labels(self) -> pa.Array:
        return pa.array(self.values, pa.type_for_alias(self.arrow_type))

    def _scores(self, probabilities: Tensor) -> dict[str, Any]:
        by_class = probabilities.T.contiguous().cpu().numpy()
        return {f"score_{value}": column for value, column in zip(self.values, by_class, strict=True)}

    def _named_weights(self, named: dict[Any, float]) -> list[float]:
        known = [str(value).lower() for value in self.values]
        given = {str(name).lower(): weight for name, weight in named.items()}
        if unknown := [name for name in given if name not in known]:
            raise InputError(
                f"task.class_weights names {unknown[0]!r}, which is no class. {suggest(unknown[0], known)}"
            )
        return [given.get(name, 1.0) for name in known]


class Classes(_Classed):
    """One class for each row. Of two classes, the later is the positive one."""

    kind: Literal["classes"] = "classes"

    @classmethod
    def fit(cls, label: str, seen: pa.ChunkedArray, metric: str | None, weights: ClassWeights) -> Self:
        values = _distinct(label, seen)
        if metric in ("roc_auc", "average_precision") and len(values) > 2:
            raise InputError(f"task.metric {metric} needs two classes, but there are {len(values)}.")
        metric = metric or ("roc_auc" if len(values) == 2 else "accuracy")
        fitted = cls(label=label, values=values, arrow_type=str(seen.type), metric=metric)
        if weights:
            counts = np.bincount(fitted._numbers(seen))
            raw = 1 / counts if weights == "balanced" else np.array(fitted._named_weights(weights))
            fitted.weights = (raw * counts.sum() / (raw @ counts)).tolist()  # a row's mean weight stays 1
        return fitted

    def targets(self, table: Columns) -> Tensor:
        return torch.from_numpy(self._numbers(table.column(self.label)))

    def loss(self, out: Tensor, targets: Tensor) -> Tensor:
        return functional.cross_entropy(out, targets, self._weights_like(out), reduction="none")

    def outcomes(self, out: Tensor, targets: Tensor) -> np.ndarray:
        columns = [targets, out.argmax(1), out[:, 1] - out[:, 0], self.loss(out, targets)]
        return torch.stack([column.float() for column in columns], dim=1).cpu().numpy()

    def metrics(self, outcomes: np.ndarray) -> dict[str, float]:
        truth, guess, margin, loss = outcomes.T
        truth = np.where(truth == UNKNOWN, self.outputs, truth).astype(np.int64)
        metrics = class_metrics(truth, guess.astype(np.int64), self.outputs)
        if self.outputs == 2:
            metrics |= ranking_metrics(truth == 1, margin)
        return metrics | {"loss": float(loss.sum(dtype=np.float64) / max(1, (truth < self.outputs).sum()))}

    def errors(self, outcomes: np.ndarray) -> dict[str, Any]:
        """The confusion matrix of the commonest classes."""
        truth, guess = outcomes[outcomes[:, 0] != UNKNOWN, :2].astype(np.int64).T
        shown = np.sort(
            np.argsort(-np.bincount(truth, minlength=self.outputs), kind="stable")[:_SHOWN_CLASSES]
        )
        counts = [np.bincount(guess[truth == row], minlength=self.outputs)[shown].tolist() for row in shown]
        return {"classes": [str(self.values[number]) for number in shown], "confusion": counts}

    def columns(self, out: Tensor) -> dict[str, Any]:
        by_class = out.T.contiguous()  # a softmax along a few classes would not vectorise
        return {
            "prediction": self._labels().take(out.cpu().numpy().argmax(1)),
            **self._scores(by_class.softmax(0).T),
        }

    def _numbers(self, labels: pa.ChunkedArray) -> np.ndarray:
        return pc.index_in(labels, self._labels()).fill_null(UNKNOWN).to_numpy().astype(np.int64)


class ClassSets(_Classed):
    """Any number of classes for each row: a list of them, or a list with a 0 or 1 for each."""

    kind: Literal["class_sets"] = "class_sets"
    as_flags: bool

    @classmethod
    def fit(cls, label: str, seen: pa.ChunkedArray, metric: str | None, weights: ClassWeights) -> Self:
        flat, widths = pc.list_flatten(seen), pc.unique(pc.list_value_length(seen)).to_pylist()
        values = _distinct(label, flat.drop_null())
        as_flags = values == [0, 1] and len(widths) == 1 and widths[0] > 1
        if as_flags and widths[0] > MAX_CLASSES:
            raise InputError(
                f"The label column {label!r} has {widths[0]:,} flags, but the limit is {MAX_CLASSES:,} "
                "classes. Keep the common ones."
            )
        values, metric = list(range(widths[0])) if as_flags else values, metric or "f1_micro"
        fitted = cls(label=label, values=values, arrow_type=str(flat.type), metric=metric, as_flags=as_flags)
        if weights == "balanced":
            counts = fitted._flags(seen).sum(axis=0)
            fitted.weights = ((len(seen) - counts).clip(1) / counts.clip(1)).tolist()
        elif weights:
            fitted.weights = fitted._named_weights(weights)
        return fitted

    def targets(self, table: Columns) -> Tensor:
        return torch.from_numpy(self._flags(table.column(self.label)))

    def loss(self, out: Tensor, targets: Tensor) -> Tensor:
        each = functional.binary_cross_entropy_with_logits(
            out, targets.float(), pos_weight=self._weights_like(out), reduction="none"
        )
        return each.sum(1)  # a mean over many classes would leave weight decay too strong

    def outcomes(self, out: Tensor, targets: Tensor) -> np.ndarray:
        return torch.column_stack([self.loss(out, targets), targets, out]).cpu().numpy()

    def metrics(self, outcomes: np.ndarray) -> dict[str, float]:
        truth, scores = np.hsplit(outcomes[:, 1:], 2)
        return label_set_metrics(truth > 0, scores) | super().metrics(outcomes[:, 0])

    def columns(self, out: Tensor) -> dict[str, Any]:
        flags = (out > 0).cpu().numpy()
        if self.as_flags:
            counts, values = np.full(len(flags), self.outputs), pa.array(flags.ravel()).cast(self.arrow_type)
        else:
            counts, values = flags.sum(axis=1), self._labels().take(flags.nonzero()[1])
        prediction = pa.ListArray.from_arrays(np.concatenate([[0], np.cumsum(counts)]), values)
        return {"prediction": prediction, **self._scores(out.sigmoid())}

    def _flags(self, labels: pa.ChunkedArray) -> np.ndarray:
        """A class that training never saw is left out."""
        lists = labels.combine_chunks()
        flat, lengths = lists.flatten(), pc.list_value_length(lists).fill_null(0).to_numpy()
        if not self.as_flags:
            classes = pc.index_in(flat, self._labels()).fill_null(-1).to_numpy()
        elif np.isin(lengths, [0, self.outputs]).all():
            classes = np.where(
                np.asarray(flat.cast(pa.bool_()).fill_null(False)), np.arange(len(flat)) % self.outputs, -1
            )
        else:
            raise InputError(
                f"The label {self.label!r} holds lists of flags, but not all have {self.outputs}."
            )
        flags = np.zeros((len(lists), self.outputs), bool)
        flags[np.repeat(np.arange(len(lists)), lengths)[classes >= 0], classes[classes >= 0]] = True
        return flags


def _distinct(label: str, seen: pa.ChunkedArray) -> list[Any]:
    place, kind = f"The label column {label!r}", seen.type
    if not (is_text(kind) or pa.types.is_integer(kind) or kind in (pa.bool_(), pa.float32(), pa.float64())):
        raise InputError(f"{place} has the type {kind}. Classes must be integers, text or booleans.")
    distinct = pc.unique(seen)
    values = sorted(distinct[: MAX_CLASSES + 1].to_pylist())
    if fractional := [value for value in values if isinstance(value, float) and not value.is_integer()]:
        raise InputError(
            f"{place} holds {examples(fractional)}, which are amounts and not classes. "
            "Bin them, or use a regression task."
        )
    spelled: dict[str, list[str]] = {}
    for value in values if is_text(kind) else ():
        spelled.setdefault(value.strip().rstrip(".").casefold(), []).append(value)
    # Short ones may be codes, in which case matters.
    if twins := [found for word, found in spelled.items() if len(found) > 1 and len(word) > 2]:
        raise InputError(
            f"{place} holds {examples(twins[0])}, which may be one class. Spell it one way, or give each "
            "class a name of its own."
        )
    if not 2 <= len(values) <= MAX_CLASSES:
        raise InputError(
            f"{place} has {len(distinct):,} distinct values in the training rows ({examples(values)}), "
            f"but classification needs from 2 to {MAX_CLASSES:,}. Check task.label"
            f"{', or merge the rare classes' if values[1:] else ' and task.split'}."
        )
    return values
