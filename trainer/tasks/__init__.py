"""Tasks: what to predict. A task supplies the splits, the batches, a head and an objective."""

from typing import Annotated

from pydantic import BeforeValidator, Field, SerializeAsAny

from graphmill.common.section import section_of_type
from graphmill.trainer.tasks.amounts import Amounts
from graphmill.trainer.tasks.classes import Classes, ClassSets
from graphmill.trainer.tasks.edges import EdgeClassification, EdgeRegression
from graphmill.trainer.tasks.embedding import Closeness, Embedding
from graphmill.trainer.tasks.graphs import GraphClassification, GraphRegression, OnGraphs
from graphmill.trainer.tasks.labelled import NodeClassification, NodeRegression, OnNodes
from graphmill.trainer.tasks.links import LinkPrediction
from graphmill.trainer.tasks.objective import Objective
from graphmill.trainer.tasks.ranking import Ranking
from graphmill.trainer.tasks.splits import Splits
from graphmill.trainer.tasks.task import Query, Task

__all__ = [
    "TASKS",
    "AnyObjective",
    "AnyTask",
    "NodeClassification",
    "Objective",
    "OnGraphs",
    "OnNodes",
    "Query",
    "Splits",
    "Task",
]

TASKS: list[type[Task]] = [
    NodeClassification,
    NodeRegression,
    EdgeClassification,
    EdgeRegression,
    LinkPrediction,
    GraphClassification,
    GraphRegression,
    Embedding,
]

AnyTask = Annotated[SerializeAsAny[Task], BeforeValidator(section_of_type(TASKS))]
AnyObjective = Annotated[Classes | ClassSets | Amounts | Ranking | Closeness, Field(discriminator="kind")]
