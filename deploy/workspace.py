"""The folder or S3 prefix that holds imported graphs, and the records and models of runs."""

import os
import re
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any, Literal

import xxhash
from pydantic import BaseModel, Field

from graphmill.common.errors import InputError, suggest
from graphmill.common.files import Place, locate, write_text
from graphmill.common.threads import map_ahead
from graphmill.deploy.lease import Lease, Taken
from graphmill.storage.graph import Graph, open_graph
from graphmill.storage.importer import source_digest
from graphmill.storage.manifest import versions
from graphmill.storage.sources import Data

_READS_IN_FLIGHT = 16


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
    def __init__(self, folder: Place) -> None:
        self.folder, self.lease = folder, Lease(folder)
        self.checkpoint, self.model = folder / "checkpoint.safetensors", folder / "model"
        self.record, self.ray_log = folder / "run.json", folder / "ray.log"

    def read(self) -> Record:
        """Return the record. A run is running only while a process holds its lease."""
        record = Record.model_validate_json(self.record.read_bytes())
        if record.status == "running" and not self.lease.is_held():
            record = Record.model_validate_json(self.record.read_bytes())  # it may just have ended
            record.status = "interrupted" if record.status == "running" else record.status
        return record

    def write(self, record: Record) -> None:
        self.lease.require()
        write_text(self.record, record.model_dump_json(indent=1))

    @contextmanager
    def owned(self) -> Iterator[None]:
        try:
            with self.lease.held():
                yield
        except Taken:
            raise InputError(f"The run {self.folder.name} is still running in another process.") from None


class Workspace:
    def __init__(self, path: str | Place | None = None) -> None:
        self.path = locate(path or os.environ.get("GRAPHMILL_WORKSPACE") or "graphmill-workspace")

    def graph_of(self, data: Data, importing: Callable[[Data, Place], Graph]) -> Graph:
        """Return the graph of these tables, which is imported only if they have changed."""
        digest = source_digest(data)
        # Files keep one graph with many versions. A table in memory has only its content to go by.
        in_files = all(source.path for source in data.sources)
        identity = data.model_dump_json(exclude={"memory"}) if in_files else digest
        root = self.path / "graphs" / xxhash.xxh3_64_hexdigest(identity.encode())
        if versions(root) and (graph := open_graph(root)).manifest.source == digest:
            return graph
        return importing(data, root)

    def new_run(self) -> Run:
        return Run(self.path / "runs" / f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(3)}")

    def run(self, name: str) -> Run:
        run = Run(self.path / "runs" / name)
        if not re.fullmatch(r"\w[\w-]*", name) or not run.record.is_file():
            raise InputError(f"There is no run {name!r} in {self.path}. See `graphmill runs list`.")
        return run

    def records(self) -> list[Record]:
        """Return every run's record, oldest first."""
        runs = [Run(path.parent) for path in self.path.glob("runs/*/run.json")]
        return sorted(map_ahead(Run.read, runs, _READS_IN_FLIGHT), key=lambda record: record.started)

    def find_model(self, reference: str | Place) -> Place:
        """Return the folder of a bundle, given that folder or the name of a job."""
        if (locate(reference) / "model.json").is_file():
            return locate(reference)
        newest = {record.name: record.run for record in self.records() if record.status == "finished"}
        if str(reference) not in newest:
            hint = suggest(str(reference), newest) if newest else "Train one, or name another workspace."
            raise InputError(f"{reference} is neither a model's folder nor a name in {self.path}. {hint}")
        return self.run(newest[str(reference)]).model
