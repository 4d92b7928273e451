"""A step on a Ray cluster whose machines are one core each, with their own caches."""

from dataclasses import dataclass
from functools import cache
from unittest.mock import patch

import psutil

from benchmarks.ours import Graphmill
from benchmarks.process import Measurement
from benchmarks.testbed import Host, RayCluster


@dataclass(frozen=True)
class WithTraffic(Measurement):
    traffic: dict[str, float]


SETTINGS = [(1, "replicated"), (2, "replicated"), (2, "sharded"), (2, "sharded_edges")]  # workers, placement


def step(ours: Graphmill, setting: tuple[int, str]) -> Measurement:
    return _on_one_cluster(ours)[setting]


@cache
def _on_one_cluster(ours: Graphmill) -> dict[tuple[int, str], Measurement]:
    found: dict[tuple[int, str], Measurement] = {}
    # Watching memory closely takes 4 % of a core, which one worker leaves idle and two do not.
    with RayCluster({}) as cluster, patch("benchmarks.process.POLL_SECONDS", 2):
        for core in psutil.Process().cpu_affinity()[:2]:
            cluster.add_node(Host(prefix=("taskset", "--cpu-list", str(core))))
        for workers, placement in SETTINGS:
            resources = {"address": cluster.address, "workers": workers, "placement": placement}
            whole, epoch = ours.steps_on(cluster.environment, resources)
            seconds = epoch["train_seconds"] / epoch["steps"]
            found[workers, placement] = WithTraffic(seconds, whole.private_gb, epoch["traffic"])
    return found
