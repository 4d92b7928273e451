"""The folder that holds imported graphs, and the records and models of runs."""

import os
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

import xxhash
from filelock import FileLock, Timeout
from pydantic import BaseModel, Field

from graphmill.common.errors import InputError, suggest
from graphmill.common.files import local_path, write_text
from graphmill.storage.graph import Graph, open_graph
from graphmill.storage.importer import import_tables, source_digest
from graphmill.storage.manifest import versions
from graphmill.storage.sources import Data


class Record(BaseModel):
    """The content of a run's run.json."""

    format: int = 1
    run: str
    name: str
    status: Literal["running", "finished", "failed", "interrupted"] = "running"
    started: datetime = Field(default_factory=lambda: datetime.now(UTC))
    graph: str
    graph_version: int
    job: dict[str, Any]  # with every default resolved
    error: str | None = None
    model: str | None = None
    best_epoch: int | None = None
    metrics: dict[str, dict[str, float]] = {}
    epochs: list[dict[str, Any]] = []


class Run:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.checkpoint, self.model = folder / "checkpoint.safetensors", folder / "model"
        self._record, self._lock = folder / "run.json", FileLock(folder / "lock")

    def read(self) -> Record:
        """Return the record. A run is running only while a process holds its lock."""
        record = Record.model_validate_json(self._record.read_bytes())
        if record.status == "running":
            with suppress(Timeout), self._lock.acquire(blocking=False):
                record = Record.model_validate_json(self._record.read_bytes())
                record.status = "interrupted" if record.status == "running" else record.status
        return record

    def write(self, record: Record) -> None:
        write_text(self._record, record.model_dump_json(indent=1))

    @contextmanager
    def owned(self) -> Iterator[None]:
        self.folder.mkdir(parents=True, exist_ok=True)
        try:
            held = self._lock.acquire(timeout=1)
        except Timeout:
            raise InputError(f"The run {self.folder.name} is still running in another process.") from None
        with held:
            yield


class Workspace:
    def __init__(self, path: str | Path | None = None) -> None:
        self.path = local_path(path or os.environ.get("GRAPHMILL_WORKSPACE") or "graphmill-workspace")

    def graph_of(self, data: Data, announce: Callable[[str], None]) -> Graph:
        """Return the graph of these tables, which is imported only if they have changed."""
        digest = source_digest(data)
        # Files keep one graph with many versions. A table in memory has only its content to go by.
        in_files = all(source.path for source in (data.nodes, data.edges) if source)
        identity = data.model_dump_json(exclude={"memory"}) if in_files else digest
        root = self.path / "graphs" / xxhash.xxh3_64_hexdigest(identity.encode())
        if versions(root) and (graph := open_graph(root)).manifest.source == digest:
            return graph
        announce("Importing the tables")
        return import_tables(data, root)

    def new_run(self) -> Run:
        return Run(self.path / "runs" / f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(3)}")

    def run(self, name: str) -> Run:
        runs = {run.folder.name: run for run in self._runs()}
        if name not in runs:
            raise InputError(f"There is no run {name!r} in {self.path}. See `graphmill runs list`.")
        return runs[name]

    def records(self) -> list[Record]:
        """Return every run's record, oldest first."""
        return sorted((run.read() for run in self._runs()), key=lambda record: record.started)

    def find_model(self, reference: str | Path) -> Path:
        """Return the folder of a bundle, given that folder or the name of a job."""
        if (Path(reference) / "model.json").is_file():
            return Path(reference)
        newest = {record.name: record.run for record in self.records() if record.status == "finished"}
        if str(reference) not in newest:
            hint = suggest(str(reference), newest) if newest else "Train one, or name another workspace."
            raise InputError(f"{reference} is neither a model's folder nor a name in {self.path}. {hint}")
        return self.run(newest[str(reference)]).model

    def _runs(self) -> list[Run]:
        return [Run(path.parent) for path in self.path.glob("runs/*/run.json")]
