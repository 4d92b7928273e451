"""A Ray cluster of several nodes and an S3 server on one machine, for tests, benchmarks and fault trials.

Everything listens on loopback, or in network namespaces with no way out. Each node has its own cache.
"""

import json
import os
import secrets
import shutil
import socket
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import psutil

from graphmill.common.files import cache_folder
from graphmill.deploy.session import answers, private_environment

BUCKET = "graphs"
_SECONDS_TO_START = 180
_FOR_A_BUSY_MACHINE = {"RAY_worker_niceness": "0", "RAY_raylet_start_wait_time_s": "150"}


@dataclass(frozen=True)
class Host:
    address: str = "127.0.0.1"
    prefix: Sequence[str] = ()  # of a command that runs there


class Service:
    """A process and all that it starts."""

    def __init__(self, command: Sequence[object], env: dict[str, str], log: Path) -> None:
        self.log = log
        with log.open("wb") as output:
            self.process = psutil.Popen(
                list(map(str, command)), env=env, stdout=output, stderr=output, start_new_session=True
            )

    def family(self) -> list[psutil.Process]:
        with suppress(psutil.NoSuchProcess):
            return [self.process, *self.process.children(recursive=True)]
        return []

    def wait_until(self, is_ready: Any) -> None:
        deadline = time.monotonic() + _SECONDS_TO_START
        while not is_ready():
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.kill()
                raise RuntimeError(f"It did not start:\n{self.log.read_text()[-3000:]}")
            time.sleep(0.05)

    def kill(self) -> None:
        for member in self.family():
            with suppress(psutil.NoSuchProcess):
                member.kill()
        self.process.wait()


class S3Server:
    """MinIO if its program is given, which keeps its objects across `stop` and `start`. Otherwise moto."""

    def __init__(self, folder: Path, minio: str | None = None, host: Host = Host()) -> None:
        self._folder, self._minio, self._host, self._port = folder, minio, host, _free_port()
        self.environment = {
            "AWS_ENDPOINT_URL": f"http://{host.address}:{self._port}",
            "AWS_REGION": "us-east-1",
            "AWS_ACCESS_KEY_ID": "testbed",
            "AWS_SECRET_ACCESS_KEY": "not-a-secret",
        }

    def __enter__(self) -> Self:
        self._folder.mkdir(parents=True, exist_ok=True)
        self.start()
        self.client().create_bucket(Bucket=BUCKET)
        return self

    def __exit__(self, *fault: object) -> None:
        self.stop()

    def start(self) -> None:
        address, env = self._host.address, without_aws()
        command = [sys.executable, "-m", "moto.server", "-H", address, "-p", self._port]
        if self._minio:
            command = [
                self._minio,
                "server",
                self._folder / "objects",
                "--address",
                f"{address}:{self._port}",
            ]
            command += ["--certs-dir", self._folder / "certs"]
            env |= {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off"}
            env |= {"MINIO_ROOT_USER": "testbed", "MINIO_ROOT_PASSWORD": "not-a-secret"}
        self._service = Service([*self._host.prefix, *command], env, self._folder / "server.log")
        self._service.wait_until(lambda: answers(address, self._port))

    def stop(self) -> None:
        self._service.kill()

    def client(self) -> Any:
        """Return boto3's client, which is independent of the one under test."""
        import boto3
        from botocore.config import Config

        settings = self.environment
        return boto3.client(
            "s3",
            endpoint_url=settings["AWS_ENDPOINT_URL"],
            region_name=settings["AWS_REGION"],
            aws_access_key_id=settings["AWS_ACCESS_KEY_ID"],
            aws_secret_access_key=settings["AWS_SECRET_ACCESS_KEY"],
            config=Config(proxies={}, retries={"max_attempts": 10}),
        )


class RayCluster:
    """A head with no CPUs for work. A driver runs beside it, with `environment`."""

    def __init__(
        self,
        variables: dict[str, str],
        host: Host = Host(),
        jobs_api: bool = False,
        **head: Any,
    ) -> None:
        if jobs_api:
            self.jobs_url = f"http://{host.address}:{(port := _free_port())}"
            head |= {"include_dashboard": True, "dashboard_host": host.address, "dashboard_port": port}
            variables = variables | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
        self._variables, self._host, self._head = variables, host, head
        self._stack, self._started = ExitStack(), 0
        self.nodes: dict[Path, Service] = {}  # by cache folder

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self._folder = Path(tempfile.mkdtemp(prefix="gm", dir="/tmp"))  # socket paths must be short
            stack.callback(shutil.rmtree, self._folder, ignore_errors=True)
            self._stack = stack
            private = private_environment(self._folder)
            self._shared = {name: value for name, value in private.items() if not name.startswith("AWS_")}
            self._shared |= self._variables | _FOR_A_BUSY_MACHINE
            self.address = f"{self._host.address}:{(port := _free_port())}"
            head = {"num_cpus": 0, "include_dashboard": False, "temp_dir": str(self._folder)} | self._head
            self.driver_cache, self.head = self._start(self._host, head | {"gcs_server_port": port})
            self.environment = self._environment(self._host, self.driver_cache)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *fault: object) -> None:
        self._stack.close()

    def add_node(self, host: Host = Host(), memory: int = 2**32) -> Path:
        """Start a node of one CPU, and return its cache folder."""
        cache, self.nodes[cache] = self._start(
            host, {"num_cpus": 1, "memory": memory, "gcs_address": self.address}
        )
        return cache

    def kill_node(self, cache: Path) -> None:
        self.nodes.pop(cache).kill()

    def workers(self) -> list[psutil.Process]:
        """Return the processes that are training."""
        found = []
        for member in (member for node in self.nodes.values() for member in node.family()):
            with suppress(psutil.NoSuchProcess):
                found += [member] * "".join(member.cmdline()).startswith("ray::RayTrainWorker")
        return found

    def _start(self, host: Host, settings: dict[str, Any]) -> tuple[Path, Service]:
        self._started += 1
        cache = self._folder / f"cache-{self._started}"
        cache.mkdir()
        (cache_folder() / "kernels").mkdir(parents=True, exist_ok=True)
        (cache / "kernels").symlink_to(cache_folder() / "kernels")  # compiling them again would only be slow
        script = [sys.executable, "-P", __file__, json.dumps(settings | {"node_ip_address": host.address})]
        service = Service([*host.prefix, *script], self._environment(host, cache), cache / "node.log")
        self._stack.callback(service.kill)
        service.wait_until(lambda: "The node is up" in service.log.read_text())
        return cache, service

    def _environment(self, host: Host, cache: Path) -> dict[str, str]:
        dropped = () if host.address == Host.address else ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME")
        shared = {name: value for name, value in self._shared.items() if name not in dropped}
        return shared | {"GRAPHMILL_CACHE": str(cache), "CUDA_VISIBLE_DEVICES": ""}


def without_aws() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if not name.startswith("AWS_")}


def _free_port() -> int:
    """Choose below the ports that Linux hands out, one of which Ray might get before its server starts."""
    while True:
        port = 20_000 + secrets.randbelow(12_000)
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


def _run_node(settings: dict[str, Any]) -> None:
    """What `ray start` does. That command refuses a second node while Ray is held to loopback."""
    from ray._private.node import Node
    from ray._private.parameter import RayParams

    ports = dict.fromkeys(["min_worker_port", "max_worker_port", "node_manager_port"], 0)
    parameters = RayParams(num_gpus=0, object_store_memory=2**28, **ports, **settings)
    parameters.dashboard_agent_listen_port = 0
    node = Node(parameters, head="gcs_address" not in settings)
    print(f"The node is up: {node.node_id}", flush=True)
    parent = os.getppid()
    while os.getppid() == parent:  # if its starter is killed, Ray's exit handlers end the node
        time.sleep(1)


if __name__ == "__main__":
    _run_node(json.loads(sys.argv[1]))
