"""All that the loop knows of other workers. Alone, it needs no process group."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor, distributed, nn

from graphmill.common.threads import limit_threads, thread_count
from graphmill.samplers import Share

Event = dict[str, Any]
Placement = Literal["replicated", "sharded", "sharded_edges"]

HOT_ROWS = 0.2  # the remote rows that a sharded worker caches, as a share of its own


class Machine(NamedTuple):
    name: str
    memory: int


@dataclass(frozen=True)
class GpuUse:
    """Says that a worker computes on its thread's current GPU."""

    graph_bytes: int | None = None  # the most for topology and features; by default, set by what is free


@dataclass(frozen=True)
class Team:
    share: Share = Share()  # noqa: RUF009
    listener: Callable[[Event], None] = lambda event: None
    threads: int | None = None  # this worker's cores; by default, all that the process may use
    gpu: GpuUse | None = None
    machine: Machine | None = None  # under Ray
    placement: Placement | None = None  # by default, chosen from the graph's size
    hot_rows: float = HOT_ROWS

    @property
    def is_leader(self) -> bool:
        return self.share.rank == 0

    @contextmanager
    def on_own_threads(self) -> Iterator[None]:
        hosts = torch.get_num_threads()
        torch.set_num_threads(self.threads or hosts)
        try:
            with limit_threads(self.threads or thread_count()):
                yield
        finally:
            torch.set_num_threads(hosts)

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
        return np.concatenate([part for theirs in self.gather(parts) for part in theirs])

    def gather[Value](self, value: Value) -> list[Value]:
        """Return every worker's value, in order of rank. It returns to none before all have called it."""
        everyone = [value] * self.share.size
        if self.share.size > 1:
            distributed.all_gather_object(everyone, value)
        return everyone

    def unite(self, flags: np.ndarray) -> None:
        """Set, in place, every flag that any worker has set."""
        if self.share.size > 1:
            distributed.all_reduce(torch.from_numpy(flags.view(np.uint8)), distributed.ReduceOp.MAX)

    def from_leader[Value](self, make: Callable[[], Value]) -> Value:
        """Call `make` on the leader alone, and return its result on every worker."""
        box: list[Any] = [make() if self.is_leader else None]
        if self.share.size > 1:
            distributed.broadcast_object_list(box, 0)
        return box[0]
