"""What a task learns from the training rows: how outputs become a loss, metrics and predictions."""

from abc import abstractmethod
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from pydantic import BaseModel
from torch import Tensor

from graphmill.storage.columns import Columns

_LOWER_IS_BETTER = {"loss", "rmse", "rmsle", "mae"}


class Objective(BaseModel):
    metric: str  # the validation score that picks the best epoch

    @abstractmethod
    def loss(self, out: Tensor, targets: Tensor) -> Tensor:
        """Return each row's loss."""

    @property
    def outputs(self) -> int:
        return 1

    @property
    def summary(self) -> str:
        return "no labels"

    def targets(self, table: Columns) -> Tensor:
        """Return what `loss` takes, for every row of the table."""
        return torch.empty(2**40, 0)  # with no labels, any item has an empty row

    def merit(self, metrics: dict[str, float]) -> tuple[float, float]:
        """Return what ranks epochs, higher being better. The loss breaks ties."""
        sign = -1 if self.metric in _LOWER_IS_BETTER else 1
        return sign * metrics.get(self.metric, 0.0), -metrics["loss"]

    def outcomes(self, out: Tensor, targets: Tensor) -> np.ndarray:
        """Keep of each row only what the metrics need, so that scoring many takes little memory."""
        return self.loss(out, targets).cpu().numpy()

    def metrics(self, outcomes: np.ndarray) -> dict[str, float]:
        return {"loss": float(outcomes.mean())}

    def errors(self, outcomes: np.ndarray) -> dict[str, Any]:
        """Return, as a little plain data, what a report can show of where the model goes wrong."""
        return {}

    def columns(self, out: Tensor) -> dict[str, Any]:
        """Return the prediction, in the label's own values, and the scores."""
        return embedding_column(out)


def embedding_column(out: Tensor) -> dict[str, Any]:
    return {"embedding": pa.FixedSizeListArray.from_arrays(out.cpu().numpy().ravel(), out.shape[1])}


def after_ids(ids: dict[str, Any], results: dict[str, Any]) -> dict[str, Any]:
    """Return an output's columns. Ids keep their names, so that it can be joined, or read back as pairs."""
    columns = dict(ids)
    for name, values in results.items():
        while name in columns:
            name = f"model_{name}"
        columns[name] = values
    return columns
