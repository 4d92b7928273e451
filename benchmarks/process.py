"""Run one command and measure its wall time and peak private memory. Linux only, as it reads /proc."""

import os
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from subprocess import DEVNULL

import psutil

REPOSITORY = Path(__file__).resolve().parent.parent
POLL_SECONDS = 0.05
RESERVE_BYTES = 500e6  # below this, stop our process before the kernel picks a victim of its own


class Failed(Exception):
    """A command gave no measurement. The first line of the message says why."""


@dataclass(frozen=True)
class Measurement:
    seconds: float
    private_gb: float


def run(command: Sequence[object], env: Mapping[str, str], limit: float = 1800) -> tuple[Measurement, str]:
    """Run `command` in the repository root with `env` added; return its cost and its standard output.

    It is ended after `limit` seconds, since a peer may hang.
    """
    # Allocator settings are under test. Without bytecode, only a checkout would be compiled at each start.
    withheld = "MALLOC_", "PYTHONDONTWRITEBYTECODE"
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(withheld)}
    arguments = [str(part) for part in command]
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        start = time.perf_counter()
        try:
            process = psutil.Popen(
                arguments, cwd=REPOSITORY, env={**inherited, **env}, stdin=DEVNULL, stdout=out, stderr=err
            )
        except OSError as error:
            raise Failed(str(error)) from error
        watcher = _Watcher(process, start + limit)
        watcher.start()
        status = process.wait()
        seconds = time.perf_counter() - start
        watcher.done.set()
        watcher.join()

        if watcher.fault:
            raise Failed(watcher.fault)
        out.seek(0)
        err.seek(0)
        if status:
            raise Failed(f"exit status {status}\n{' '.join(arguments)}\n{err.read()[-3000:]}")
        return Measurement(seconds, watcher.peak / 1e9), out.read()


class _Watcher(threading.Thread):
    def __init__(self, process: psutil.Process, deadline: float) -> None:
        super().__init__(daemon=True)
        self.process, self.deadline = process, deadline
        self.done = threading.Event()
        self.peak = 0
        self.fault = ""

    def run(self) -> None:
        with suppress(psutil.NoSuchProcess):
            while not self.done.wait(POLL_SECONDS):
                tree = [*self.process.children(recursive=True), self.process]
                self.peak = max(self.peak, sum(_private_bytes(member.pid) for member in tree))
                if psutil.virtual_memory().available < RESERVE_BYTES:
                    self.fault = f"out of memory at {self.peak / 1e9:.1f} GB"
                elif time.perf_counter() > self.deadline:
                    self.fault = "out of time"
                if self.fault:
                    for member in tree:
                        with suppress(psutil.NoSuchProcess):
                            member.kill()


def _private_bytes(pid: int) -> int:
    """RssAnon, which leaves out mapped files: the kernel shares those pages and can drop them at will."""
    with suppress(OSError):
        for line in Path(f"/proc/{pid}/status").read_text().splitlines():
            if line.startswith("RssAnon:"):
                return int(line.split()[1]) * 1024
    return 0
