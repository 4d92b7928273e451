"""The folder or S3 prefix that holds graphs, runs, the registry and schedules."""

import os
import re
import secrets
from collections.abc import Callable
from datetime import UTC, datetime

import xxhash

from graphmill.common.errors import InputError
from graphmill.common.files import Place, locate
from graphmill.common.threads import map_ahead
from graphmill.deploy.registry import Registry, Version
from graphmill.deploy.runs import Record, Run
from graphmill.storage.graph import Graph, open_graph
from graphmill.storage.importer import source_digest
from graphmill.storage.manifest import versions
from graphmill.storage.sources import Data

_READS_IN_FLIGHT = 16


class Workspace:
    def __init__(self, path: str | Place | None = None) -> None:
        self.path = locate(path or os.environ.get("GRAPHMILL_WORKSPACE") or "graphmill-workspace")
        self.registry = Registry(self.path / "models")

    def graph_of(self, data: Data, importing: Callable[[Data, Place], Graph]) -> Graph:
        """Return the graph of these tables, which is imported only if they have changed."""
        digest = source_digest(data)
        # Files keep one graph with many versions. A table in memory has only its content to go by.
        in_files = all(source.path for source in data.sources)
        # Defaults are left out, so that a release with a new setting finds the same folder.
        identity = data.model_dump_json(exclude={"memory"}, exclude_defaults=True) if in_files else digest
        root = self.path / "graphs" / xxhash.xxh3_64_hexdigest(identity.encode())
        if versions(root) and (graph := open_graph(root)).manifest.source == digest:
            return graph
        return importing(data, root)

    def new_run(self, name: str | None = None) -> Run:
        """Return a run that need not exist yet. Nothing is written."""
        return Run(self.path / "runs" / (name or f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"))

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
        """Return the folder of a bundle, given that folder, a name or `NAME@VERSION`."""
        if (locate(reference) / "model.json").is_file():
            return locate(reference)
        return self.bundle(self.registry.find(str(reference)))

    def bundle(self, version: Version) -> Place:
        if not ((folder := self.new_run(version.run).model) / "model.json").is_file():
            raise InputError(f"{version} was deleted by `graphmill gc`. Promote a later version.")
        return folder

    def promote(self, reference: str) -> Version:
        if "@" not in reference:
            raise InputError(
                f"Name the version to promote, as in {reference}@2. See `graphmill models list`."
            )
        self.bundle(version := self.registry.find(reference))
        self.registry.of(version.name).promote(version.version, "by hand")
        return version

    def roll_back(self, name: str) -> Version:
        return self.registry.known(name).roll_back(self.bundle)
