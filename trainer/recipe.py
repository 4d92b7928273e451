"""What to train and how, and the defaults that follow from the size of the training set."""

from typing import Annotated, Literal, Self

import numpy as np
from pydantic import BeforeValidator, Field, NonNegativeFloat, PositiveFloat, PositiveInt, SerializeAsAny

from graphmill.common.errors import InputError
from graphmill.common.section import Section, section_of_type
from graphmill.samplers import SAMPLERS, Neighbor, Sampler
from graphmill.storage.graph import Graph
from graphmill.trainer.models import AnyArchitecture, Sage
from graphmill.trainer.tasks import AnyTask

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

    def resolved(self, graph: Graph, seeds: np.ndarray) -> Self:
        """Return this with every default chosen, for these training nodes.

        Few labels call for a small, regularised model. Schedules are thought of in steps, since
        an epoch is one step on a small set and thousands on a large one.
        """
        many, fixed = len(seeds) >= _MANY_LABELS, self.sampler.fixed_layers
        layers = self.model.layers or fixed or (3 if many else 2)
        if layers != (fixed or layers):
            raise InputError(
                f"The sampler's fanout or layers make {fixed} hops, but model.layers is {layers}. "
                "Give one hop for each layer, or leave one of the two out."
            )
        model = self.model.with_defaults(layers=layers, hidden=self.model.fitting_width(256 if many else 128))
        sampler = self.sampler.resolved(graph, seeds, layers)
        steps = sampler.steps(graph, seeds)
        train = self.train.with_defaults(
            epochs=min(300, max(10, 1000 // steps)),
            patience=min(50, max(3, 125 // steps)),
            lr=0.003 if many else 0.005,
            weight_decay=0.0 if many else 5e-4,
        )
        return self.model_copy(update={"model": model, "sampler": sampler, "train": train})
