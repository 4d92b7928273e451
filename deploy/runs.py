"""A run's record, its log, and who is working on it. All are in the workspace, and outlive any cluster."""

import secrets
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from typing import Any, Literal

from pydantic import BaseModel, Field

from graphmill.common.errors import GraphmillError, InputError, Outage
from graphmill.common.files import Place, write_text
from graphmill.common.signals import raise_if_signalled
from graphmill.deploy.board import Board
from graphmill.deploy.lease import Lease, Taken

_SECONDS_BETWEEN_LOG_WRITES = 2.0


class Stopped(GraphmillError):
    """`runs stop` asked for the run to end."""


class Record(BaseModel):
    """The content of a run's run.json."""

    format: int = 1
    run: str
    name: str
    status: Literal["pending", "running", "finished", "failed", "interrupted"] = "pending"
    started: datetime = Field(default_factory=lambda: datetime.now(UTC))
    ended: datetime | None = None
    graph: str | None = None  # until the tables are imported
    graph_version: int | None = None
    job: dict[str, Any]  # once it has a graph, with every default resolved
    libraries: dict[str, str] = {}
    cluster: str | None = None  # the Jobs API that it was last sent to
    submissions: int = 0
    error: str | None = None
    started_from: int | None = None  # the registered version whose weights it began with
    model: str | None = None
    version: int | None = None
    promoted: bool = False
    verdict: str | None = None
    best_epoch: int | None = None
    metrics: dict[str, dict[str, float]] = {}
    seconds: dict[str, float] = {}  # by phase, in the last process that worked on it
    errors: dict[str, Any] = {}  # on the held-out rows, for the report
    epochs: list[dict[str, Any]] = []


class Run:
    def __init__(self, folder: Place) -> None:
        self.folder, self.lease = folder, Lease(folder)
        self.checkpoint, self.model = folder / "checkpoint.safetensors", folder / "model"
        self.record, self.ray_log = folder / "run.json", folder / "ray.log"
        self._log, self._stop = folder / "log.txt", folder / "stop"
        self.board = Board(folder / "tensorboard")
        self._lines: list[str] = []
        self._saved, self._saving, self._is_stopped = 0, threading.Lock(), False

    def read(self) -> Record:
        """Return the record. A run is running only while a process holds its lease."""
        record = Record.model_validate_json(self.record.read_bytes())
        if record.status == "running" and not self.lease.is_held():
            record = Record.model_validate_json(self.record.read_bytes())  # it may just have ended
            record.status = "interrupted" if record.status == "running" else record.status
        return record

    def write(self, record: Record, *, replace: bool = True) -> None:
        self.lease.require()
        write_text(self.record, record.model_dump_json(indent=1), replace=replace)

    def log(self) -> str:
        return self._log.read_bytes().decode() if self._log.is_file() else ""

    def say(self, line: str) -> None:
        self._lines.append(line)

    def ask_to_stop(self) -> None:
        write_text(self._stop, "")

    def forget_stop(self) -> None:
        self._stop.unlink(missing_ok=True)

    def is_asked_to_stop(self) -> bool:
        return self._stop.is_file()

    def claim_submission(self, number: int) -> bool:
        """Of all who would send this run for the same time, let one say so in the record."""
        try:
            write_text(self.folder / f"submissions/{number}", secrets.token_hex(8), replace=False)
        except FileExistsError:
            return False
        return True

    def follow(self, status: Callable[[], str] | None = None) -> Iterator[str]:
        """Yield the log's lines as they come, until the run ends."""
        seen, is_live = 0, True
        while is_live:
            is_live = (status() if status else self.read().status) in ("pending", "running")
            yield from (lines := self.log().splitlines())[seen:]
            seen = max(seen, len(lines))
            time.sleep(is_live * _SECONDS_BETWEEN_LOG_WRITES / 4)

    def require_leave(self) -> None:
        """Raise if this process must not go on with the run."""
        raise_if_signalled()
        self.lease.require()
        if self._is_stopped:
            raise Stopped(
                f"The run was stopped. Carry it on with `graphmill runs resume {self.folder.name}`."
            )

    @contextmanager
    def owned(self) -> Iterator[None]:
        try:
            with self.lease.held():
                self.forget_stop()
                with self._keeping_log():
                    yield
        except Taken:
            raise InputError(f"The run {self.folder.name} is still running in another process.") from None

    def save_log(self) -> None:
        with self._saving, suppress(Outage):
            if len(lines := self._lines[:]) > self._saved and not self.lease.is_lost:
                write_text(self._log, "\n".join(lines))
                self._saved = len(lines)
            self.board.save()

    @contextmanager
    def _keeping_log(self) -> Iterator[None]:
        self._lines[:0] = earlier = self.log().splitlines()
        self._saved, done = len(earlier), threading.Event()

        def keep() -> None:
            while not done.wait(_SECONDS_BETWEEN_LOG_WRITES):
                self.save_log()
                with suppress(Outage):
                    self._is_stopped = self.is_asked_to_stop()

        threading.Thread(target=keep, daemon=True).start()
        try:
            yield
        finally:
            done.set()
            self.save_log()
