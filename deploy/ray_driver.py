"""The process behind a `Session`. It connects to Ray, and does what the session calls for."""

import os
import queue
import re
import sys
import threading
import traceback
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

import ray
import ray.train
from ray.train.backend import Backend, BackendConfig
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer
from ray.util.queue import Queue

from graphmill.common.errors import GraphmillError, InputError
from graphmill.common.threads import map_ahead
from graphmill.deploy.session import Attempt, Fault, Node, answers

_POLL_SECONDS = 1.0  # each poll takes a little time from a worker
_MOST_TASKS = 32  # each holds a partition in this machine's object store


class _NoSetUp(Backend):
    """Workers meet by themselves. `TorchTrainer`'s way listens on every interface."""

    share_cuda_visible_devices = True  # NCCL copies directly only between GPUs that a process can see


class _NoSetUpConfig(BackendConfig):
    @property
    def backend_cls(self) -> type[Backend]:
        return _NoSetUp


class _Trainer(DataParallelTrainer):
    def _create_default_callbacks(self) -> list[Any]:
        """Leave out what would start a process or a thread for nothing.

        On a cluster with no dashboard, the cleaner would also outlive a killed driver for ever.
        Ray frees the workers' reservation when this process ends.
        """
        callbacks = super()._create_default_callbacks()
        return [each for each in callbacks if not re.search("Cleaner|Datasets|Metrics", type(each).__name__)]


class Driver:
    def __init__(self, address: str | None, local: Node, scratch: str) -> None:
        self.outbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._scratch, self._attempts = scratch, 0
        if address:
            ray.init(address)
            return
        ray.init(
            "local",
            num_cpus=local.cpus,
            num_gpus=local.gpus,
            include_dashboard=False,
            object_store_memory=2**28,  # only the job passes through it: workers map the graph themselves
            _temp_dir=scratch,
        )

    def nodes(self) -> list[Node]:
        """Return the machines that answer now. Ray itself takes a while to give one up."""

        def offer(node: dict[str, Any]) -> Node:
            is_up = node["Alive"] and answers(node["NodeManagerAddress"], node["NodeManagerPort"])
            return Node(*(int(node["Resources"].get(kind, 0) * is_up) for kind in ("CPU", "GPU")))

        return [node for node in map_ahead(offer, ray.nodes(), 32) if node.cpus]

    def attempt(self, attempt: Attempt) -> bytes | Fault:
        """Run the work on a group of workers under Ray Train, and return the leader's pickled result."""
        os.environ["RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S"] = str(attempt.seconds_to_start)
        os.environ.setdefault("RAY_TRAIN_HEALTH_CHECK_INTERVAL_S", str(_POLL_SECONDS))
        os.environ["RAY_TRAIN_ENABLE_PREEMPTION_WATCHER"] = "0"  # checkpoints are frequent in any case
        here = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}  # it must outlive any worker
        events = Queue(actor_options={"num_cpus": 0, "label_selector": here})
        self._attempts += 1

        def work() -> bytes:
            from graphmill.deploy.ray_worker import join

            return join(attempt, events)

        trainer = _Trainer(
            work,
            backend_config=_NoSetUpConfig(),
            scaling_config=ray.train.ScalingConfig(
                num_workers=attempt.workers,
                use_gpu=bool(attempt.each.gpus),  # one each; alone, it would reserve no CPU to feed it
                resources_per_worker={"CPU": attempt.each.cpus},
                placement_strategy="SPREAD" if attempt.spread else "PACK",
            ),
            run_config=ray.train.RunConfig(
                name=f"attempt-{self._attempts}",
                storage_path=self._scratch,  # Ray stores nothing of ours, so no other machine needs it
                failure_config=ray.train.FailureConfig(controller_failure_limit=0, max_preemption_failures=0),
            ),
        )
        faults: list[Fault | GraphmillError] = []
        relay = threading.Thread(target=self._relay, args=(events, faults), daemon=True)
        relay.start()
        try:
            try:
                return trainer.fit().return_value
            finally:
                events.put(None)
                relay.join()
                events.shutdown(force=True)
        except ray.train.TrainingFailedError as error:
            if isinstance(first := faults[0] if faults else _describe(error), GraphmillError):
                raise first from None
            return first

    def import_tables(self, data: Any, root: Any) -> int:
        """Import with a task for each partition, and return the new version."""
        from graphmill.storage.importer import import_tables

        ahead = min(_MOST_TASKS, 2 * sum(node.cpus for node in self.nodes()))

        def on_cluster(function: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
            running: deque[Any] = deque()
            try:
                for item in items:
                    running.append(_apply.remote(function, item))
                    if len(running) > ahead:
                        yield ray.get(running.popleft())
                yield from ray.get(list(running))
            except ray.exceptions.RayTaskError as error:
                raise error.cause from None
            finally:
                ray.wait(list(running), num_returns=len(running))  # none may write after the clean-up

        return import_tables(data, root, on_cluster if ahead else map).version

    def _relay(self, events: Queue, faults: list[Any]) -> None:
        while (event := events.get()) is not None:
            (self.outbox.put if isinstance(event, dict) else faults.append)(event)


@ray.remote(scheduling_strategy="SPREAD")  # Ray runs it again elsewhere if its machine dies
def _apply(function: Callable[[Any], Any], item: Any) -> Any:
    return function(item)


def _describe(error: Exception) -> Fault:
    """Say what happened when no worker could. Those that raised had only lost a peer."""
    if "Timeout" in (kind := type(getattr(error, "controller_failure", None)).__name__):
        return Fault("the workers found no room in the cluster", unplaced=True)
    if "StartupFailed" in kind:
        return Fault("a worker or its machine died as it started")
    for rank, failure in getattr(error, "worker_failures", {}).items():
        if death := getattr(failure, "health_check_failure", None):
            text = str(death).lower()
            how = "ran out of memory" if "low on memory" in text else "died"
            return Fault(
                f"the machine of worker {rank} died" if "node has died" in text else f"worker {rank} {how}"
            )
    if hasattr(error, "worker_failures"):
        return Fault("a worker died or was cut off")
    return Fault(" ".join(str(error).split())[:300])


def main(parent: Connection) -> None:
    address, local, scratch = parent.recv()
    try:
        _serve(parent, _connect(parent, address, local, scratch))
    except (EOFError, ConnectionError):
        pass  # the parent has finished, or died
    finally:
        ray.shutdown()


def _connect(parent: Connection, address: str | None, local: Node, scratch: str) -> Driver:
    try:
        return Driver(address, local, scratch)
    except Exception as error:
        if not address:
            raise
        cause = " ".join(str(error).split())[:300]
        if "authenticat" in f"{type(error).__name__} {cause}".lower():
            cause = "its token was not accepted. Set RAY_AUTH_TOKEN or RAY_AUTH_TOKEN_PATH to the cluster's."
        parent.recv()
        parent.send([InputError(f"The Ray cluster at {address} cannot be joined: {cause}")])
        raise EOFError from None


def _serve(parent: Connection, driver: Driver) -> None:
    """Calls run on other threads, so that this one sees at once when the parent goes."""

    def answer(name: str, arguments: tuple[Any, ...]) -> None:
        try:
            driver.outbox.put([getattr(driver, name)(*arguments)])
        except (GraphmillError, OSError) as error:
            driver.outbox.put([error])
        except Exception as error:
            traceback.print_exc()
            driver.outbox.put([GraphmillError(f"Ray failed: {type(error).__name__}: {error}")])

    def forward() -> None:
        with suppress(OSError):
            while True:
                parent.send(driver.outbox.get())

    threading.Thread(target=forward, daemon=True).start()
    while True:
        threading.Thread(target=answer, args=parent.recv(), daemon=True).start()


if __name__ == "__main__":
    main(Connection(int(sys.argv[1])))
