"""Several hosts on one Linux machine: network namespaces on a bridge, with no route to anything else."""

import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from benchmarks.testbed import Host


def hosts(name: str, count: int) -> list[Host]:
    return [
        Host(f"10.77.0.{number + 1}", ("ip", "netns", "exec", f"{name}-{number}")) for number in range(count)
    ]


@contextmanager
def network(name: str, count: int) -> Iterator[list[Host]]:
    switch = f"{name}-switch"
    with ExitStack() as stack:
        for space in [switch, *(host.prefix[-1] for host in hosts(name, count))]:
            _ip(f"netns add {space}")
            stack.callback(_ip, f"netns delete {space}")
        _ip(f"-n {switch} link add bridge0 up type bridge")
        for number, host in enumerate(hosts(name, count)):
            space = host.prefix[-1]
            _ip(f"-n {switch} link add port{number} type veth peer name eth0 netns {space}")
            _ip(f"-n {switch} link set port{number} master bridge0 up")
            _ip(f"-n {space} address add {host.address}/24 dev eth0")
            _ip(f"-n {space} link set lo up")
            set_link(host, "up")
        yield hosts(name, count)


def set_link(host: Host, state: str) -> None:
    _ip(f"-n {host.prefix[-1]} link set eth0 {state}")


def _ip(arguments: str) -> None:
    subprocess.run(["ip", *arguments.split()], check=True)
