"""All that the loop knows of other workers. Alone, it needs no process group."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, distributed, nn

from graphmill.samplers import Share
from graphmill.trainer.site import GpuUse

Event = dict[str, Any]


@dataclass(frozen=True)
class Team:
    share: Share = Share()  # noqa: RUF009
    listener: Callable[[Event], None] = lambda event: None
    threads: int | None = None  # this worker's cores; by default, all that the process may use
    gpu: GpuUse | None = None

    @property
    def is_leader(self) -> bool:
        return self.share.rank == 0

    def report(self, **event: Any) -> None:
        if self.is_leader:
            self.listener(event)

    def note(self, text: str) -> None:
        self.report(kind="note", text=text)

    def sum_step(self, loss: Tensor, parameters: Sequence[nn.Parameter]) -> Tensor:
        """Sum the workers' gradients in place, and return the sum of their losses.

        It is one message, which a worker with an empty batch or an unused parameter fills with zeros.
        """
        if self.share.size == 1:
            return loss.detach()
        grads = [torch.zeros_like(p) if p.grad is None else p.grad for p in parameters]
        flat = torch.cat([grad.flatten() for grad in [*grads, loss.detach()]])
        distributed.all_reduce(flat)
        for parameter, grad in zip(parameters, flat[:-1].split([p.numel() for p in parameters]), strict=True):
            parameter.grad = grad.view_as(parameter)
        return flat[-1].clone()  # a view would keep the gradients alive

    def concatenate(self, parts: list[np.ndarray]) -> np.ndarray:
        """Return every worker's arrays, joined in order of rank."""
        everyone: list[Any] = [parts] * self.share.size
        if self.share.size > 1:
            distributed.all_gather_object(everyone, parts)
        return np.concatenate([part for parts in everyone for part in parts])
