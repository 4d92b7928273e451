"""What a job asks of a machine or a cluster, and what it gets."""

import math
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
)

from graphmill.common import devices
from graphmill.common.errors import InputError
from graphmill.common.section import Section
from graphmill.common.threads import thread_count
from graphmill.deploy.session import Node, check_address
from graphmill.trainer.team import HOT_ROWS, GpuUse, Placement

_MAX_WORKERS = 1024


@dataclass(frozen=True)
class Grant:
    """A job's resources, with every default chosen."""

    workers: int  # the most
    cpus_per_worker: int | None  # None lets a lone worker use all that its process may
    gpu: GpuUse | None  # for each worker

    def room_on(self, nodes: list[Node]) -> int:
        """Return how many such workers these machines could hold."""
        by_cpus = [(node.cpus // (self.cpus_per_worker or 1), node.gpus) for node in nodes]
        return sum(min(count, gpus) if self.gpu else count for count, gpus in by_cpus)


class Resources(Section):
    workers: int | tuple[int, int] | None = None
    """One runs in the calling process. More run under Ray Train, and divide each batch. With
    `[fewest, most]`, as many as there is room for. Default: one for each GPU, or for each machine."""
    cpus_per_worker: PositiveInt | None = None
    """Default: an even share of the cores."""
    gpus_per_worker: Annotated[int, Field(ge=0, le=1)] | None = None
    """Default: 1 if the machine has a GPU."""
    graph_gb_per_gpu: NonNegativeFloat | None = None
    """The most of a GPU's memory for topology and features. Default: 60 % of what is free."""
    address: Annotated[str, AfterValidator(check_address)] | None = None
    """A Ray cluster to run on: its head's `host:port`, or `auto`. This machine must belong to it."""
    placement: Placement | None = None
    """`replicated`, `sharded` (features) or `sharded_edges` (both). Default: the first that fits."""
    hot_rows: NonNegativeFloat = HOT_ROWS
    """The remote feature rows that a worker of a sharded run caches, as a multiple of those it owns."""
    max_restarts: NonNegativeInt = 3
    """How often to start the workers again after faults, with no new step between them."""
    wait_seconds: PositiveFloat | None = None
    """How long to wait for room. Set it where a cluster grows on demand. Default: 300, and a cluster
    that is too small at the start is refused at once."""

    @field_validator("workers", mode="before")
    @classmethod
    def _check_workers(cls, workers: Any) -> Any:
        bounds = list(workers) if isinstance(workers, list | tuple) else [workers, workers]
        are_counts = len(bounds) == 2 and all(type(bound) is int for bound in bounds)
        if workers is not None and not (are_counts and 1 <= bounds[0] <= bounds[1] <= _MAX_WORKERS):
            raise ValueError(
                f"is {workers!r}, but must be a count from 1 to {_MAX_WORKERS}, or [fewest, most]."
            )
        return workers

    @property
    def fewest_workers(self) -> int | None:
        return self.workers[0] if isinstance(self.workers, tuple) else self.workers

    @property
    def most_workers(self) -> int | None:
        return self.workers[1] if isinstance(self.workers, tuple) else self.workers

    def grant(self, precision: str, cluster: list[Node] | None = None) -> Grant:
        """Choose the defaults for a cluster or else this machine, and refuse what it could never give."""
        grant = self._on_this_machine() if cluster is None else self._on_cluster(cluster)
        if precision != "float32" and not grant.gpu:
            raise InputError(f"train.precision is {precision}, which needs a GPU. Use float32 on the CPU.")
        return grant

    def _on_this_machine(self) -> Grant:
        gpus = 0 if self.gpus_per_worker == 0 else devices.gpu_count()
        room = min(gpus or _MAX_WORKERS, thread_count() // (self.cpus_per_worker or 1))
        workers = max(self.fewest_workers or 1, min(self.most_workers or 1, room))
        if not self.workers and gpus and find_spec("ray"):
            workers = gpus
        if (gpus or self.gpus_per_worker) and workers > gpus:
            mend = "Lower resources.workers, or set" if gpus else "Set"
            raise InputError(
                f"resources asks for {workers} × 1 GPUs, but torch and Triton can use {gpus} here. "
                f"{mend} resources.gpus_per_worker=0 to use CPUs."
            )
        if (self.cpus_per_worker or 0) * workers > thread_count():
            raise InputError(
                f"resources asks for {workers} × {self.cpus_per_worker} CPUs, but there are "
                f"{thread_count()}. Lower resources.cpus_per_worker, or leave it out."
            )
        if workers > 1 and not find_spec("ray"):
            raise InputError(
                f"resources.workers is {workers}, which needs Ray. Install ray[train], or use 1."
            )
        cpus = self.cpus_per_worker or (max(1, thread_count() // workers) if workers > 1 else None)
        return Grant(workers, cpus, self._gpu_use if gpus else None)

    def _on_cluster(self, nodes: list[Node]) -> Grant:
        has_gpus = any(node.gpus for node in nodes)
        wants_gpus = has_gpus if self.gpus_per_worker is None else self.gpus_per_worker
        gpu = self._gpu_use if wants_gpus else None
        usable = [node for node in nodes if node.gpus or not gpu]
        workers = self.most_workers or max(1, sum(node.gpus if gpu else 1 for node in usable))
        shares = [node.cpus // (node.gpus if gpu else math.ceil(workers / len(usable))) for node in usable]
        grant = Grant(workers, self.cpus_per_worker or max(1, min(shares, default=1)), gpu)
        if (room := grant.room_on(nodes)) < (self.fewest_workers or workers) and not self.wait_seconds:
            raise InputError(
                f"resources asks for {self.fewest_workers or workers} workers of {grant.cpus_per_worker} CPUs"
                f"{' and 1 GPU' * bool(gpu)}, but the cluster has room for {room}. Ask for less, or set "
                "resources.wait_seconds if it grows on demand."
            )
        return grant

    @property
    def _gpu_use(self) -> GpuUse:
        return GpuUse(None if self.graph_gb_per_gpu is None else round(self.graph_gb_per_gpu * 1e9))
