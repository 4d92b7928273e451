"""What each worker does under Ray Train: meet the others, do the work, and report its own fault first."""

import os
import pickle
import socket
import time
import traceback
from datetime import timedelta
from typing import cast

import psutil
import ray
import ray.train
from ray.train.collective import broadcast_from_rank_zero
from ray.util.queue import Queue
from torch import cuda, distributed

from graphmill.common.errors import GraphmillError, Outage, out_of_sight
from graphmill.deploy.session import Attempt, Fault
from graphmill.samplers import Share
from graphmill.trainer.team import Event, Machine, Team

_SECONDS_BETWEEN_STEP_EVENTS = 1.0
_PATIENCE = timedelta(hours=6)  # a peer may be fetching a large graph, and Ray notices a dead one


def join(attempt: Attempt, events: Queue) -> bytes:
    context = ray.train.get_context()
    share = Share(context.get_world_rank(), context.get_world_size())
    if home := os.environ.get("GRAPHMILL_HOME"):
        os.environ["HOME"] = home
    sent_at = 0.0

    def forward(event: Event) -> None:
        nonlocal sent_at
        if event["kind"] != "step" or time.monotonic() - sent_at > _SECONDS_BETWEEN_STEP_EVENTS:
            events.put(event, block=False)
            sent_at = time.monotonic()

    try:
        for path in attempt.needs:
            if not path.is_file():
                raise out_of_sight(path.parent)
        _meet(share, gpu=bool(attempt.each.gpus))
        result = pickle.loads(attempt.work)(Team(share, forward, attempt.each.cpus, machine=_machine()))
        everyone = cast(distributed.ProcessGroup, distributed.new_group(backend="gloo"))
        distributed.barrier(everyone)  # no one leaves while it is being read
        distributed.destroy_process_group()
    except Exception as error:
        if not _is_about_a_peer(error):
            events.put(_as_fault(error, share.rank))
        raise
    return pickle.dumps(result if share.rank == 0 else None)


def _meet(share: Share, gpu: bool) -> None:
    """Form torch's process group on the address that Ray uses, and listen on no other."""
    host = ray.util.get_node_ip_address()
    for name, addresses in psutil.net_if_addrs().items():
        if any(address.address == host for address in addresses):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", name)  # Gloo would go by the host's name
    if gpu:
        from ray.train.torch import get_device

        cuda.set_device(get_device())
        os.environ.setdefault("TORCH_NCCL_ASYNC_ERROR_HANDLING", "1")
    port, descriptor = 0, None
    if share.rank == 0:
        listener = socket.create_server((host, 0), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
        port, descriptor = listener.getsockname()[1], listener.detach()
    host, port = broadcast_from_rank_zero((host, port))
    store = distributed.TCPStore(host, port, share.size, share.rank == 0, master_listen_fd=descriptor)
    backend = "cpu:gloo,cuda:nccl" if gpu else "gloo"  # gradients go by NCCL, and the rest by Gloo
    distributed.init_process_group(backend, None, _PATIENCE, share.size, share.rank, store)


def _machine() -> Machine:
    name = ray.get_runtime_context().get_node_id()
    (node,) = (node for node in ray.nodes() if node["NodeID"] == name)
    return Machine(name, int(node["Resources"].get("memory", 0)))


def _is_about_a_peer(error: Exception) -> bool:
    return isinstance(error, distributed.DistError | ray.exceptions.RayError) or (
        type(error) is RuntimeError and "gloo/transport" in str(error)
    )


def _as_fault(error: Exception, rank: int) -> Fault | GraphmillError:
    if isinstance(error, Outage):
        return Fault(str(error))
    if isinstance(error, GraphmillError):
        return error
    place = traceback.extract_tb(error.__traceback__)[-1]
    return Fault(f"worker {rank} raised {error!r} at {place.filename}:{place.lineno}", raised=True)
