"""Labels that are numbers. The network learns them standardised, and the user sees their own units."""

from typing import Any, Literal, Self

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from graphmill.common.errors import InputError, examples
from graphmill.storage.arrow_types import is_number
from graphmill.storage.columns import Columns
from graphmill.trainer.tasks.metrics import regression_metrics
from graphmill.trainer.tasks.objective import Objective

_SHOWN_RESIDUALS = 500


class Amounts(Objective):
    kind: Literal["amounts"] = "amounts"
    label: str
    log: bool
    mean: float = 0.0
    scale: float = 1.0
    highest: float = 0.0  # of the training labels, standardised

    @classmethod
    def fit(cls, label: str, seen: pa.ChunkedArray, metric: str, log: bool) -> Self:
        if metric == "loss":  # these rank epochs alike, and also compare models that were scaled otherwise
            metric = "rmsle" if log else "rmse"
        fitted = cls(label=label, metric=metric, log=log)
        values = fitted._standardised(fitted._read(seen))
        fitted.mean, fitted.scale = float(values.mean()), float(values.std(correction=0)) or 1.0
        fitted.highest = (float(values.max()) - fitted.mean) / fitted.scale
        return fitted

    @property
    def summary(self) -> str:
        return "a number to predict"

    def targets(self, table: Columns) -> Tensor:
        return self._read(table.column(self.label))

    def loss(self, out: Tensor, targets: Tensor) -> Tensor:
        """Squared error would chase the few largest labels, at the cost of the mean absolute error."""
        errors = out[:, 0] - self._standardised(targets).float()
        return errors.abs() if self.metric == "mae" else errors.square()

    def outcomes(self, out: Tensor, targets: Tensor) -> np.ndarray:
        return (
            torch.stack([self.loss(out, targets).double(), targets, self._restored(out)], dim=1).cpu().numpy()
        )

    def metrics(self, outcomes: np.ndarray) -> dict[str, float]:
        loss, truth, guess = outcomes.T
        of_logs = {"rmsle": regression_metrics(np.log1p(truth), np.log1p(guess))["rmse"]} if self.log else {}
        return regression_metrics(truth, guess) | of_logs | super().metrics(loss)

    def errors(self, outcomes: np.ndarray) -> dict[str, Any]:
        _, truth, guess = outcomes[:: 1 + len(outcomes) // _SHOWN_RESIDUALS].T
        return {"residuals": np.column_stack([truth, guess - truth]).tolist()}

    def columns(self, out: Tensor) -> dict[str, Any]:
        return {"prediction": self._restored(out).cpu().numpy()}

    def _standardised(self, values: Tensor) -> Tensor:
        return ((values.log1p() if self.log else values) - self.mean) / self.scale

    def _restored(self, out: Tensor) -> Tensor:
        if not self.log:
            return out[:, 0].double() * self.scale + self.mean
        # The exponent would turn a mild overshoot into an absurd prediction.
        return (out[:, 0].double().clamp(max=self.highest) * self.scale + self.mean).expm1().clamp(min=0)

    def _read(self, labels: pa.ChunkedArray) -> Tensor:
        place = f"The label column {self.label!r}"
        if not is_number(labels.type):
            raise InputError(f"{place} has the type {labels.type}, but regression needs numbers.")
        values = labels.cast(pa.float64(), safe=False).to_numpy()
        if (is_bad := np.isinf(values) | (self.log & (values < 0))).any():
            rule = "finite, and with task.log not negative"
            raise InputError(f"{place} holds {examples(values[is_bad][:4].tolist())}. Labels must be {rule}.")
        return torch.tensor(np.nan_to_num(values))  # a missing label is in no split, but padding may read it
