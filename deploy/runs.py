"""A run's record, its log, and who is working on it. All are in the workspace, and outlive any cluster."""

import secrets
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, fields
from datetime import UTC, datetime
from typing import Any, Literal

from pydantic import Field

from graphmill.common.document import Document
from graphmill.common.errors import GraphmillError, InputError, Outage
from graphmill.common.files import Place, write_text
from graphmill.common.signals import raise_if_signalled
from graphmill.deploy.board import Board
from graphmill.deploy.lease import Lease, Taken

_SECONDS_BETWEEN_LOG_WRITES = 2.0


class Stopped(GraphmillError):
    """`runs stop` asked for the run to end."""


class Record(Document):
    """The content of a run's run.json."""

    run: str
    name: str
    status: Literal["pending", "running", "finished", "failed", "interrupted"] = "pending"
    started: datetime = Field(default_factory=lambda: datetime.now(UTC))
    ended: datetime | None = None
    graph: str | None = None  # None until the tables are imported
    graph_version: int | None = None
    job: dict[str, Any]  # once it has a graph, with every default resolved
    libraries: dict[str, str] = {}
    cluster: str | None = None  # the Jobs API that it was last sent to
    submissions: int = 0  # how often it was sent
    error: str | None = None
    started_from: int | None = None  # the registered version whose weights it began with
    model: str | None = None
    version: int | None = None
    promoted: bool = False
    verdict: str | None = None  # why it was promoted, or was not
    best_epoch: int | None = None
    metrics: dict[str, dict[str, float]] = {}
    seconds: dict[str, float] = {}  # by phase, in the last process that worked on it
    held_out_errors: dict[str, Any] = {}  # a confusion matrix or residuals, for the report
    epochs: list[dict[str, Any]] = []

    @property
    def is_live(self) -> bool:
        return self.status in ("pending", "running")


@dataclass(frozen=True)
class Result:
    """What a finished run made."""

    run: str
    model: str  # the bundle's path
    version: int  # in the registry
    promoted: bool
    graph: str
    graph_version: int
    best_epoch: int
    metrics: dict[str, dict[str, float]]  # of the best epoch's model, by split
    epochs: list[dict[str, Any]] = field(repr=False)

    @classmethod
    def of(cls, record: Record) -> "Result":
        return cls(**record.model_dump(include={item.name for item in fields(cls)}))


class Run:
    """A run's folder. Any process may read it, and the one that works on the run is inside `owned`."""

    def __init__(self, folder: Place) -> None:
        self.id, self.folder, self.lease = folder.name, folder, Lease(folder)
        self.checkpoint, self.model = folder / "checkpoint.safetensors", folder / "model"
        self.record, self.ray_log = folder / "run.json", folder / "ray.log"
        self._log, self._stop = folder / "log.txt", folder / "stop"
        self.board = Board(folder / "tensorboard")
        self._lines: list[str] = []
        self._saved, self._saving, self._is_stopped = 0, threading.Lock(), False

    def read(self) -> Record:
        """Return the record. A run is running only while a process holds its lease."""
        record = Record.read(self.record)
        if record.status == "running" and not self.lease.is_held():
            record = Record.read(self.record)  # it may just have ended
            record.status = "interrupted" if record.status == "running" else record.status
        return record

    def write(self, record: Record, *, replace: bool = True) -> None:
        self.lease.require()
        record.write(self.record, replace=replace)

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
        """Of all processes that would make the submission with this number, only one gets True."""
        try:
            write_text(self.folder / f"submissions/{number}", secrets.token_hex(8), replace=False)
        except FileExistsError:
            return False
        return True

    def follow(self, read: Callable[[], Record] | None = None) -> Iterator[str]:
        """Yield the log's lines as they come, until the run ends."""
        seen, is_live = 0, True
        while is_live:
            is_live = (read or self.read)().is_live
            yield from (lines := self.log().splitlines())[seen:]
            seen = max(seen, len(lines))
            time.sleep(is_live * _SECONDS_BETWEEN_LOG_WRITES / 4)

    def raise_if_told_to_end(self) -> None:
        """That is by a signal, by `runs stop`, or by another process that took the run over."""
        raise_if_signalled()
        self.lease.require()
        if self._is_stopped:
            raise Stopped(f"The run was stopped. Carry it on with `graphmill runs resume {self.id}`.")

    @contextmanager
    def owned(self) -> Iterator[None]:
        try:
            with self.lease.held():
                self.forget_stop()
                with self._keeping_log():
                    yield
        except Taken:
            raise InputError(f"The run {self.id} is still running in another process.") from None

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
