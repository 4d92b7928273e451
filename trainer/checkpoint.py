"""Everything that a run needs in order to carry on, in one safetensors file.

Its tensors are named `network/…`, `best/…` and `optimizer/…`. Its metadata are the `format`, the `position`
as JSON, and a `checksum`.
"""

import json
from dataclasses import dataclass, field

import torch
import xxhash
from pydantic import BaseModel
from safetensors import SafetensorError
from safetensors.torch import load, save_file
from torch import Tensor, nn

from graphmill.common.errors import InputError
from graphmill.common.files import Place, atomic
from graphmill.trainer.optimizer import Adam
from graphmill.trainer.team import Team

FORMAT = 1


class Epoch(BaseModel):
    epoch: int
    steps: int = 0
    train_seconds: float = 0.0  # sampling included; evaluation and checkpoints not
    loss: float = 0.0  # the mean over steps
    val: dict[str, float] = {}
    traffic: dict[str, float] = {}  # between the workers of a sharded run


class Position(BaseModel):
    """How far a run has come. With the seed, this fixes every later batch and dropout mask."""

    finished: list[Epoch] = []
    current: Epoch = Epoch(epoch=1)
    best_epoch: int = 0

    @property
    def steps(self) -> int:
        return sum(epoch.steps for epoch in [*self.finished, self.current])


@dataclass
class State:
    network: nn.Module
    optimizer: Adam
    position: Position = field(default_factory=Position)
    best: dict[str, Tensor] = field(default_factory=dict)

    def save(self, path: Place) -> None:
        groups = {
            "network": self.network.state_dict(),
            "best": self.best,
            "optimizer": self.optimizer.state_dict(),
        }
        tensors = {
            f"{group}/{name}": value for group, values in groups.items() for name, value in values.items()
        }
        position = self.position.model_dump_json()
        metadata = {"format": str(FORMAT), "position": position, "checksum": _checksum(tensors, position)}
        with atomic(path) as draft:
            save_file(tensors, draft, metadata)

    def restore(self, path: Place, team: Team) -> None:
        """Load the checkpoint, if there is one. Only the leader reads it, so all workers get the same."""
        if not (stored := team.from_leader(lambda: read_checkpoint(path) if path.is_file() else None)):
            return
        self.position, tensors = stored
        groups: dict[str, dict[str, Tensor]] = {"network": {}, "best": {}, "optimizer": {}}
        for key, tensor in tensors.items():
            group, name = key.split("/", 1)
            groups[group][name] = tensor.clone()
        if _shapes(groups["network"]) != _shapes(self.network.state_dict()):
            raise InputError(f"The checkpoint {path} is of another network. Delete it to start again.")
        self.network.load_state_dict(groups["network"])
        self.optimizer.load_state_dict(groups["optimizer"])
        self.best = groups["best"]


def read_checkpoint(path: Place) -> tuple[Position, dict[str, Tensor]]:
    content = path.read_bytes()
    try:
        # safetensors gives the metadata only of a local file.
        metadata = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])["__metadata__"]
        if int(metadata["format"]) <= FORMAT:
            tensors = load(content)
            if metadata["checksum"] != _checksum(tensors, metadata["position"]):
                raise ValueError("it does not match its checksum")
            return Position.model_validate_json(metadata["position"]), tensors
    except (SafetensorError, ValueError, KeyError) as error:
        raise InputError(f"The checkpoint {path} is damaged ({error}). Delete it to start again.") from None
    raise InputError(
        f"The checkpoint {path} has format {metadata['format']}, and this graphmill reads up to {FORMAT}. "
        "Upgrade graphmill."
    )


def _shapes(tensors: dict[str, Tensor]) -> dict[str, torch.Size]:
    return {name: tensor.shape for name, tensor in tensors.items()}


def _checksum(tensors: dict[str, Tensor], position: str) -> str:
    digest = xxhash.xxh3_128(position.encode())
    for name in sorted(tensors):
        digest.update(name.encode())
        digest.update(tensors[name].cpu().flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()
