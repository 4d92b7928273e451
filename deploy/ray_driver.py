"""The child process of `embedded_ray`: it starts Ray, and runs the loop under Ray Train."""

import os
import shutil
import sys
import threading
import time
from contextlib import suppress
from multiprocessing.connection import Connection

import ray
import ray.train
from ray.train.backend import Backend
from ray.train.torch import TorchConfig, TorchTrainer, get_device
from ray.util.queue import Empty, Queue
from torch import cuda, distributed

from graphmill.common.errors import GraphmillError
from graphmill.deploy.embedded_ray import Assignment
from graphmill.samplers import Share
from graphmill.trainer.loop import Outcome, fit
from graphmill.trainer.team import Event, Team

_SECONDS_BETWEEN_EVENTS = 0.2


class _NoSetUp(Backend):
    share_cuda_visible_devices = True  # NCCL copies directly only between GPUs that a process can see


class _OwnRendezvous(TorchConfig):
    """Workers meet through a file. Ray's way opens torch's TCPStore, which listens on every interface."""

    @property
    def backend_cls(self) -> type[Backend]:
        return _NoSetUp


def work(assignment: Assignment, events: Queue) -> Outcome:
    os.environ["HOME"] = assignment.home
    context = ray.train.get_context()
    share = Share(context.get_world_rank(), context.get_world_size())
    rendezvous = (assignment.scratch / "rendezvous").as_uri()
    grant = assignment.grant
    if grant.gpu:
        cuda.set_device(get_device())
    backend = "cpu:gloo,cuda:nccl" if grant.gpu else "gloo"  # gradients go by NCCL, and metrics by Gloo
    distributed.init_process_group(backend, rendezvous, rank=share.rank, world_size=share.size)
    sent_at = 0.0

    def forward(event: Event) -> None:
        nonlocal sent_at
        if event["kind"] != "step" or time.monotonic() - sent_at > _SECONDS_BETWEEN_EVENTS:
            events.put(event)
            sent_at = time.monotonic()

    outcome = fit(
        assignment.problem, Team(share, forward, grant.cpus_per_worker, grant.gpu), assignment.checkpoint
    )
    distributed.destroy_process_group()
    return outcome


def train(assignment: Assignment, events: Queue) -> Outcome | GraphmillError:
    grant = assignment.grant
    trainer = TorchTrainer(
        lambda: work(assignment, events),
        torch_config=_OwnRendezvous(),
        scaling_config=ray.train.ScalingConfig(
            num_workers=grant.workers,
            use_gpu=bool(grant.gpu),  # one each; alone, it would reserve no CPU to feed it
            resources_per_worker={"CPU": grant.cpus_per_worker},
        ),
        run_config=ray.train.RunConfig(
            name="run",
            storage_path=str(assignment.scratch),
            failure_config=ray.train.FailureConfig(controller_failure_limit=0),
        ),
    )
    try:
        return trainer.fit().return_value
    except Exception as error:
        causes = list(getattr(error, "worker_failures", {}).values())
        known = [cause for cause in causes if isinstance(cause, GraphmillError)]
        return known[0] if known else GraphmillError(f"A worker failed: {error}")


def main(parent: Connection) -> None:
    assignment: Assignment = parent.recv()
    grant = assignment.grant
    try:
        ray.init(
            "local",
            num_cpus=grant.workers * (grant.cpus_per_worker or 1),
            num_gpus=grant.workers if grant.gpu else 0,
            include_dashboard=False,
            object_store_memory=2**28,  # only the job passes through it: workers map the graph themselves
            _temp_dir=str(assignment.scratch),
        )
        events = Queue(actor_options={"num_cpus": 0})
        threading.Thread(target=lambda: events.put(train(assignment, events)), daemon=True).start()
        while not parent.poll():  # it sends nothing more, so only its closing wakes this
            with suppress(Empty):
                parent.send(events.get(timeout=_SECONDS_BETWEEN_EVENTS))
    finally:
        ray.shutdown()
        shutil.rmtree(assignment.scratch, ignore_errors=True)  # the parent may be dead


if __name__ == "__main__":
    main(Connection(int(sys.argv[1])))
