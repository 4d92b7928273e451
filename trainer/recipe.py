"""What to train and how, and the one place where defaults are filled in."""

from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BeforeValidator, Field, NonNegativeFloat, PositiveFloat, PositiveInt, SerializeAsAny

from graphmill.common.errors import InputError
from graphmill.common.section import Section, section_of_type
from graphmill.samplers import SAMPLERS, Full, Neighbor, Sampler
from graphmill.samplers.kernels import ALL
from graphmill.storage.graph import Graph
from graphmill.trainer.models import AnyArchitecture, Sage
from graphmill.trainer.tasks import AnyTask, OnGraphs, OnNodes
from graphmill.trainer.tasks.task import Defaults

_MANY_LABELS = 50_000


class Train(Section):
    epochs: PositiveInt | None = None
    """The most passes over the training rows."""
    patience: PositiveInt | None = None
    """Stop after this many epochs without a better validation score."""
    max_steps: PositiveInt | None = None
    """Stop after this many steps in all."""
    lr: Annotated[PositiveFloat, Field(le=1e30)] | None = None
    """Adam's learning rate."""
    weight_decay: NonNegativeFloat | None = None
    """An L2 penalty on every parameter."""
    seed: int = 0
    """It fixes the first weights, the batches and the dropout masks."""
    precision: Literal["float32", "bfloat16"] = "float32"
    """Of features and activations. bfloat16 needs a GPU; weights and sums stay in float32."""
    checkpoint_seconds: NonNegativeFloat = 10.0
    """The time between checkpoints."""


class Recipe(Section):
    task: AnyTask
    sampler: Annotated[SerializeAsAny[Sampler], BeforeValidator(section_of_type(SAMPLERS))] = Neighbor()
    model: AnyArchitecture = Sage()
    train: Train = Train()

    def resolved(self, graph: Graph, items: np.ndarray, *, learns_rows: bool = False) -> Self:
        """Return this with every default chosen, for these training rows.

        `learns_rows` says that no node has features. Schedules are thought of in steps, since an epoch is
        one step on a small set and thousands on a large one.
        """
        defaults = self._defaults(graph, items, learns_rows)
        fixed = self.sampler.fixed_layers
        layers = self.model.layers or fixed or defaults["model"]["layers"]
        if layers != (fixed or layers):
            raise InputError(
                f"The sampler's fanout or layers make {fixed} hops, but model.layers is {layers}. "
                "Give one hop for each layer, or leave one of the two out."
            )
        shape = {"layers": layers, "hidden": self.model.fitting_width(defaults["model"]["hidden"])}
        sampler = self._unsampled(layers) if self._reads_whole_graphs else self.sampler
        sampler = _filled(sampler, defaults["sampler"]).resolved(graph, items, layers)
        steps = sampler.steps(graph, items)
        schedule = {"epochs": min(300, max(10, 1000 // steps)), "patience": min(50, max(3, 125 // steps))}
        return self.model_copy(
            update={
                "task": _filled(self.task, defaults["task"]),
                "model": _filled(self.model, defaults["model"] | shape),
                "sampler": sampler,
                "train": _filled(self.train, schedule | defaults["train"]),
            }
        )

    def _defaults(self, graph: Graph, items: np.ndarray, learns_rows: bool) -> Defaults:
        """Few labels call for a small, regularised model. The task has the last word."""
        model: dict[str, Any]
        if len(items) >= _MANY_LABELS:
            model, train = {"layers": 3, "hidden": 256}, {"lr": 0.003, "weight_decay": 0.0}
        elif learns_rows and isinstance(self.task, OnNodes):  # a node's own row could memorise its label
            model = {"layers": 2, "hidden": 128, "input_dropout": 0.5}
            train = {"lr": 0.02, "weight_decay": 0.0}
        else:
            model, train = {"layers": 2, "hidden": 128}, {"lr": 0.005, "weight_decay": 5e-4}
        general: Defaults = {"task": {}, "model": model, "sampler": {}, "train": train}
        own = self.task.defaults(graph, items, self.model)
        return {name: values | own.get(name, {}) for name, values in general.items()}

    @property
    def _reads_whole_graphs(self) -> bool:
        return isinstance(self.task, OnGraphs) or self.model.needs_whole_graphs

    def _unsampled(self, layers: int) -> Sampler:
        """Return the sampler, set to take every neighbour."""
        sampler = self.sampler
        if isinstance(sampler, Full):
            return sampler
        if (
            isinstance(sampler, Neighbor)
            and set(sampler.fanout or ()) <= {ALL}
            and not sampler.relation_fanout
        ):
            return sampler.model_copy(update={"fanout": [ALL] * layers})
        reader = "task" if isinstance(self.task, OnGraphs) else "model"
        raise InputError(
            f"This {reader} reads whole graphs, so nothing is sampled. Set only sampler.batch_size."
        )


def _filled[Kind: Section](section: Kind, defaults: dict[str, Any]) -> Kind:
    """Return a section with these values for the settings that the job left out, or set to null."""
    given = {key for key in section.model_fields_set if getattr(section, key) is not None}
    return section.model_copy(update={key: value for key, value in defaults.items() if key not in given})
