"""What a job asks of a machine, and what it gets."""

from dataclasses import dataclass
from importlib.util import find_spec
from typing import Annotated

from pydantic import Field, NonNegativeFloat, PositiveInt

from graphmill.common import devices
from graphmill.common.errors import InputError
from graphmill.common.section import Section
from graphmill.common.threads import thread_count
from graphmill.trainer.site import GpuUse


@dataclass(frozen=True)
class Grant:
    workers: int
    cpus_per_worker: int | None  # None lets a lone worker use all that its process may
    gpu: GpuUse | None  # for each worker


class Resources(Section):
    workers: Annotated[int, Field(ge=1, le=1024)] | None = None
    """One runs in the calling process. More run under Ray Train, and divide each batch.
    Default: one for each GPU, or one."""
    cpus_per_worker: PositiveInt | None = None
    """Default: an even share of the cores."""
    gpus_per_worker: Annotated[int, Field(ge=0, le=1)] | None = None
    """Default: 1 if the machine has a GPU."""
    graph_gb_per_gpu: NonNegativeFloat | None = None
    """The most of a GPU's memory for topology and features. Default: 60 % of what is free."""

    def grant(self, precision: str) -> Grant:
        """Choose the defaults for this machine, and refuse what it could never give."""
        gpus = 0 if self.gpus_per_worker == 0 else devices.gpu_count()
        workers = self.workers or (gpus if gpus and find_spec("ray") else 1)
        if (gpus or self.gpus_per_worker) and workers > gpus:
            mend = "Lower resources.workers, or set" if gpus else "Set"
            raise InputError(
                f"resources asks for {workers} × 1 GPUs, but torch and Triton can use {gpus} here. "
                f"{mend} resources.gpus_per_worker=0 to use CPUs."
            )
        if precision != "float32" and not gpus:
            raise InputError(f"train.precision is {precision}, which needs a GPU. Use float32 on the CPU.")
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
        graph_bytes = None if self.graph_gb_per_gpu is None else round(self.graph_gb_per_gpu * 1e9)
        return Grant(workers, cpus, GpuUse(graph_bytes) if gpus else None)
