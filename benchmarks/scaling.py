"""A step on a Ray cluster whose machines are one core each, with their own caches."""

from dataclasses import dataclass

import psutil

from benchmarks.ours import Graphmill
from benchmarks.process import Measurement
from benchmarks.testbed import Host, RayCluster


@dataclass(frozen=True)
class WithTraffic(Measurement):
    traffic: dict[str, float]


def step(ours: Graphmill, workers: int, placement: str) -> Measurement:
    with RayCluster({}) as cluster:
        for core in psutil.Process().cpu_affinity()[:workers]:
            cluster.add_node(Host(prefix=("taskset", "--cpu-list", str(core))))
        settings = {"address": cluster.address, "workers": workers, "placement": placement}
        whole, epoch = ours.steps_on(cluster.environment, settings)
    return WithTraffic(epoch["train_seconds"] / epoch["steps"], whole.private_gb, epoch["traffic"])
