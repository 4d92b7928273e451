"""Everything that a run needs in order to carry on, in one safetensors file."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from pydantic import BaseModel
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor, nn

from graphmill.common.errors import InputError
from graphmill.common.files import atomic

FORMAT = 1


class Epoch(BaseModel):
    epoch: int
    steps: int = 0
    train_seconds: float = 0.0  # sampling included; evaluation and checkpoints not
    loss: float = 0.0  # the mean over steps
    val: dict[str, float] = {}


class Position(BaseModel):
    """How far a run has come. With the seed, this fixes every later batch and dropout mask."""

    format: int = FORMAT
    finished: list[Epoch] = []
    current: Epoch = Epoch(epoch=1)
    best_epoch: int = 0

    @property
    def steps(self) -> int:
        return sum(epoch.steps for epoch in [*self.finished, self.current])


@dataclass
class State:
    network: nn.Module
    optimizer: torch.optim.Optimizer
    position: Position = field(default_factory=Position)
    best: dict[str, Tensor] = field(default_factory=dict)

    def save(self, path: Path) -> None:
        groups = {"network": self.network.state_dict(), "best": self.best}
        groups |= {f"optimizer.{i}": moments for i, moments in self.optimizer.state_dict()["state"].items()}
        tensors = {
            f"{group}/{name}": value for group, values in groups.items() for name, value in values.items()
        }
        with atomic(path) as draft:
            save_file(tensors, draft, {"position": self.position.model_dump_json()})

    def restore(self, path: Path) -> None:
        groups: dict[str, Any] = {"best": {}}
        try:
            with safe_open(path, "pt") as file:
                self.position = Position.model_validate_json(file.metadata()["position"])
                for key in file.keys():  # noqa: SIM118
                    group, name = key.split("/")
                    groups.setdefault(group, {})[name] = file.get_tensor(key).clone()
        except SafetensorError as error:
            raise InputError(
                f"The checkpoint {path} is damaged ({error}). Delete it to start again."
            ) from None
        self.network.load_state_dict(groups.pop("network"))
        self.best = groups.pop("best")
        moments = {int(group.removeprefix("optimizer.")): values for group, values in groups.items()}
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": moments})
