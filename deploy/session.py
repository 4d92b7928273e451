"""A connection to Ray: to a cluster, or to a private one on this machine that never leaves loopback.

Ray reads its settings from the environment as it is imported, and some can be changed in no other way.
So it lives in a child process, and the caller's environment and any Ray of its own are left alone.
"""

import os
import re
import secrets
import site
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple, Self

from graphmill.common.errors import GraphmillError, InputError
from graphmill.common.files import Place, cache_folder
from graphmill.deploy.keeper import DRIVER_KILLED, SECONDS_TO_SHUT_DOWN, kill_descendants

_SECONDS_TO_CONNECT = 5
_SECONDS_TO_EXPLAIN = 5


class Node(NamedTuple):
    """What one machine offers."""

    cpus: int
    gpus: int


@dataclass(frozen=True)
class Attempt:
    """One start of a group of workers."""

    work: bytes  # a pickled function of a `Team`, which only workers open, since that imports torch
    needs: list[Place]  # files that each of them must be able to see
    workers: int
    each: Node
    spread: bool  # over as many machines as there are
    seconds_to_start: float


class Fault(NamedTuple):
    """Why an attempt ended early."""

    cause: str
    raised: bool = False  # by code, as against a death or an outage
    unplaced: bool = False  # the workers never found room


class Session:
    """Starts on first use, and ends with the `with` block or with this process."""

    def __init__(self, address: str | None, listener: Callable[[dict[str, Any]], None]) -> None:
        self.address, self.listener = address, listener
        self.local = Node(1, 0)  # the size of a private Ray
        self._stack = ExitStack()
        self._driver: Connection | None = None
        self._keeper: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        self._log = self._stack.enter_context(tempfile.TemporaryFile())
        return self

    def __exit__(self, *fault: object) -> None:
        self._stack.close()

    def call(self, name: str, *arguments: Any) -> Any:
        """Call a function of `ray_driver` in the child process, and pass on its events."""
        try:
            driver = self._driver = self._driver or self._start()
            driver.send((name, arguments))
            while isinstance(message := driver.recv(), dict):
                self.listener(message)
        except (EOFError, ConnectionError):
            raise GraphmillError(f"Ray ended before the work did. {self._why_it_ended()}") from None
        if isinstance(answer := message[0], GraphmillError | OSError):
            raise answer
        return answer

    def cluster_nodes(self) -> list[Node] | None:
        """Return the cluster's machines, or None for a private Ray, which this does not start."""
        return self.call("nodes") if self.address else None

    def log(self) -> str:
        """Return what Ray and the workers have printed."""
        size = os.fstat(self._log.fileno()).st_size
        return os.pread(self._log.fileno(), size, 0).decode(errors="replace")

    def _why_it_ended(self) -> str:
        with suppress(subprocess.TimeoutExpired):
            if self._keeper and self._keeper.wait(_SECONDS_TO_EXPLAIN) == DRIVER_KILLED:
                return "Its driver was killed (SIGKILL), as happens when this machine runs out of memory."
        return "\n".join(["It last said:", *self.log().splitlines()[-3:]])

    def _start(self) -> Connection:
        if self.address and self.address != "auto" and not answers(*self.address.rsplit(":", 1)):
            raise InputError(
                f"No Ray cluster answers at {self.address}. Give its head's host and port, such as "
                "head:6379, or `auto` on one of its machines."
            )
        # Not under TMPDIR, which may be long: Ray's socket paths must fit in 107 bytes.
        scratch = tempfile.TemporaryDirectory(prefix="gm", dir=os.environ.get("RAY_TMPDIR", "/tmp"))
        self._stack.callback(scratch.cleanup)
        ours, theirs = Pipe()
        with theirs:
            self._keeper = subprocess.Popen(
                [sys.executable, "-P", "-m", "graphmill.deploy.keeper", str(theirs.fileno()), scratch.name],
                env=None if self.address else private_environment(Path(scratch.name)),
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        self._stack.callback(_end, self._keeper)
        self._stack.callback(ours.close)  # the sign to shut Ray down, which also comes if this is killed
        ours.send((self.address, self.local, scratch.name))
        return ours


def check_address(address: str) -> str:
    if not re.fullmatch(r"auto|([\w.-]+|\[[\da-fA-F:]+\]):\d{1,5}", address):
        raise InputError(
            f"The address {address!r} must be a Ray head's host:port, such as head:6379, or auto."
        )
    return address


def answers(host: str, port: str | int) -> bool:
    with (
        suppress(OSError, OverflowError),
        socket.create_connection((host.strip("[]"), int(port)), _SECONDS_TO_CONNECT),
    ):
        return True
    return False


def private_environment(scratch: Path) -> dict[str, str]:
    """Return an environment in which Ray listens on loopback only, and contacts nothing."""
    (scratch / "ray_bootstrap_config.yaml").write_text("{}")  # or Ray probes cloud metadata addresses
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
    inherited.pop("OMP_NUM_THREADS", None)  # Ray then sets it to each worker's share
    return inherited | {
        "HOME": str(scratch),
        "GRAPHMILL_HOME": str(Path.home()),  # which workers get back
        "PYTHONUSERBASE": site.getuserbase(),  # these two would move with HOME
        "GRAPHMILL_CACHE": str(cache_folder()),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on Linux too, this is what selects loopback
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
        "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
        "NCCL_SOCKET_IFNAME": "lo",
        "NCCL_NET": "Socket",  # where GPUs cannot share memory, NCCL would otherwise try InfiniBand
    }


def _end(child: subprocess.Popen[bytes]) -> None:
    try:
        with suppress(subprocess.TimeoutExpired):
            child.wait(SECONDS_TO_SHUT_DOWN)
    finally:  # also on a second Ctrl-C
        child.kill()
        kill_descendants(child.pid)
        child.wait()
