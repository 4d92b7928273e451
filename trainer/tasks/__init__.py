"""Tasks: what to predict. A task supplies the splits, the targets, a loss, metrics and output columns."""

from graphmill.trainer.tasks.node_classification import Classes, NodeClassification
from graphmill.trainer.tasks.splits import Splits

__all__ = ["Classes", "NodeClassification", "Splits"]
