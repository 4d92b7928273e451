"""Tasks with a label column. Each is one kind of label on one kind of row, and those on nodes are here."""

from abc import abstractmethod
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphmill.common.errors import InputError
from graphmill.samplers import Sampler
from graphmill.storage.arrow_types import is_list, is_text
from graphmill.storage.graph import Graph, Order
from graphmill.trainer.tasks.amounts import Amounts
from graphmill.trainer.tasks.classes import Classes, ClassSets, ClassWeights
from graphmill.trainer.tasks.objective import Objective
from graphmill.trainer.tasks.splits import Split, Splits, parts_of
from graphmill.trainer.tasks.task import AboutNodes, Task, Timed, only_choice


class Labelled(Task):
    label: str = "label"
    """The column to predict. Rows without a label still pass messages."""
    split: Split | None = None
    """A column of train, val and test; three fractions; or `time`, as in `{time: [0.8, 0.1, 0.1]}`.
    Default: `split`, else [0.8, 0.1, 0.1]."""

    @abstractmethod
    def _objective(self, seen: pa.ChunkedArray) -> Objective: ...

    def splits(self, graph: Graph) -> Splits:
        table = self.table(graph)
        splits = Splits.of(*self._parts(graph))
        if not len(splits.train):
            raise InputError(
                f"No labelled {table.noun} falls in the training split. Check task.label and task.split."
            )
        return splits

    def _parts(self, graph: Graph) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's split, and whether it has a label."""
        labels = self.table(graph).column(self.label)
        missing = labels.is_null(nan_is_null=True)
        if is_text(labels.type):
            missing = pc.or_kleene(missing, pc.equal(pc.utf8_trim_whitespace(labels), ""))
        is_labelled = ~missing.to_numpy()
        return parts_of(graph, self.table(graph), self.split, counted=is_labelled), is_labelled

    def fit(self, graph: Graph, splits: Splits) -> Objective:
        table = self.table(graph)
        if self.label in table.table.features:
            raise InputError(
                f"The label column {self.label!r} is also a feature, which would give it away. "
                "Take it out of the features."
            )
        return self._objective(table.column(self.label).take(splits.train))


class Classification(Labelled):
    metric: Literal["accuracy", "f1_macro", "f1_micro", "roc_auc", "average_precision", "loss"] | None = None
    """The validation score that picks the best epoch. Default: `accuracy`; `roc_auc` for two classes, and
    `f1_micro` for lists."""
    class_weights: ClassWeights = None
    """Weigh each class's rows in the loss: by their rarity, or by a mapping such as `{fraud: 20}`."""

    def _objective(self, seen: pa.ChunkedArray) -> Objective:
        return (ClassSets if is_list(seen.type) else Classes).fit(
            self.label, seen, self.metric, self.class_weights
        )


class Regression(Labelled):
    metric: Literal["rmse", "mae", "r2", "loss"] = "loss"
    """The validation score that picks the best epoch. `loss` means `rmse`, or `rmsle` with `log`. With `mae`,
    training fits absolute error too."""
    log: bool = False
    """Learn log(1 + label), for labels with a heavy tail. Predictions and metrics keep the label's units."""

    def _objective(self, seen: pa.ChunkedArray) -> Objective:
        return Amounts.fit(self.label, seen, self.metric, self.log)


class OnNodes(Labelled, AboutNodes, Timed):
    def focus(self, graph: Graph) -> Graph:
        name = self.node_type or only_choice(graph.types, self.label, "task.node_type")
        return graph.in_order(Order((name,), timed=self.use_time))

    def times(self, graph: Graph) -> np.ndarray | None:
        return graph.times

    def _seed_times(self, graph: Graph, nodes: np.ndarray) -> np.ndarray | None:
        return None if graph.times is None else graph.times_of(nodes)

    def training_graph(self, graph: Graph, sampler: Sampler) -> Graph:
        if not sampler.inductive:
            return graph
        return graph.without(np.flatnonzero(np.isin(self._parts(graph)[0], [1, 2])))


class NodeClassification(OnNodes, Classification):
    type: Literal["node_classification"] = "node_classification"


class NodeRegression(OnNodes, Regression):
    type: Literal["node_regression"] = "node_regression"
