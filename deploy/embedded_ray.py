"""Several workers on this machine, under a private Ray that never leaves loopback.

Ray reads its settings from the environment as it is imported, and some can be changed in no other way.
So it lives in a child process, and the caller's environment and any Ray of its own are left alone.
"""

import os
import secrets
import signal
import site
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path

from graphmill.common.errors import GraphmillError
from graphmill.common.files import cache_folder
from graphmill.deploy.resources import Grant
from graphmill.deploy.workspace import Run
from graphmill.trainer.loop import Outcome
from graphmill.trainer.problem import Problem
from graphmill.trainer.team import Event

_SECONDS_TO_SHUT_DOWN = 30


@dataclass(frozen=True)
class Assignment:
    problem: Problem
    checkpoint: Path
    grant: Grant
    scratch: Path
    home: str


def fit_on_embedded_ray(
    problem: Problem, grant: Grant, run: Run, listener: Callable[[Event], None]
) -> Outcome:
    problem.graph.build_working_copy()  # here, where a damaged partition is a plain error
    listener({"kind": "note", "text": f"Starting Ray with {grant.workers} workers"})
    log = run.folder / "ray.log"
    ours, theirs = Pipe()
    # Not under TMPDIR, which may be long: Ray's socket paths must fit in 107 bytes.
    with tempfile.TemporaryDirectory(prefix="gm", dir=os.environ.get("RAY_TMPDIR", "/tmp")) as scratch:
        with log.open("ab") as output, theirs:
            driver = subprocess.Popen(
                [sys.executable, "-P", "-m", "graphmill.deploy.ray_driver", str(theirs.fileno())],
                env=private_environment(Path(scratch)),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        try:
            ours.send(Assignment(problem, run.checkpoint, grant, Path(scratch), str(Path.home())))
            return _follow(ours, listener)
        except (EOFError, ConnectionError):
            raise GraphmillError(f"Ray ended before the run did. See {log}.") from None
        finally:
            ours.close()  # the driver's sign to shut Ray down, which also comes if this process is killed
            with suppress(subprocess.TimeoutExpired):
                driver.wait(_SECONDS_TO_SHUT_DOWN)
            with suppress(ProcessLookupError):
                os.killpg(driver.pid, signal.SIGKILL)
            driver.wait()


def private_environment(scratch: Path) -> dict[str, str]:
    """Return an environment in which Ray listens on loopback only, and contacts nothing."""
    (scratch / "ray_bootstrap_config.yaml").write_text(
        "{}"
    )  # without it, Ray probes cloud metadata addresses
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
    inherited.pop("OMP_NUM_THREADS", None)  # Ray then sets it to each worker's share
    return inherited | {
        "HOME": str(scratch),
        "PYTHONUSERBASE": site.getuserbase(),  # these two would move with HOME
        "GRAPHMILL_CACHE": str(cache_folder()),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on Linux too, this is what selects loopback
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
        "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.2",
        "RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S": "300",
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
        "NCCL_SOCKET_IFNAME": "lo",
        "NCCL_NET": "Socket",  # where GPUs cannot share memory, NCCL would otherwise try InfiniBand
    }


def _follow(driver: Connection, listener: Callable[[Event], None]) -> Outcome:
    while isinstance(message := driver.recv(), dict):
        listener(message)
    if isinstance(message, GraphmillError):
        raise message
    return message
