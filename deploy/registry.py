"""The versions of each model's name, and which of them is promoted.

Both are logs of numbered files, each of which is created once. So every change is atomic, in S3 too.
"""

import re
from collections import defaultdict
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any, Literal

from pydantic import Field

from graphmill.common.document import Document
from graphmill.common.errors import InputError, suggest
from graphmill.common.files import Place, in_order
from graphmill.common.threads import map_ahead

NAME = r"^\w[\w.-]{0,99}$"
_READS_IN_FLIGHT = 16


class Version(Document):
    """A finished run's model, numbered from 1 under its job's name."""

    name: str
    version: int = 0
    created: datetime = Field(default_factory=lambda: datetime.now(UTC))
    run: str  # which holds the bundle, the job and the libraries' versions
    graph: str
    graph_version: int
    started_from: int | None = None  # the version whose weights it began with
    metrics: dict[str, dict[str, float]]

    def __str__(self) -> str:
        return f"{self.name}@{self.version}"

    @property
    def trained_on(self) -> str:
        return f"{self.graph}@{self.graph_version}"


class Change(Document):
    """A change of the version that a name stands for."""

    action: Literal["promote", "rollback"]
    version: int  # the one that is promoted afterwards
    reason: str
    at: datetime = Field(default_factory=lambda: datetime.now(UTC))


class _Log[Entry: Document]:
    def __init__(self, folder: Place, kind: type[Entry]) -> None:
        self._folder, self._kind = folder, kind

    def paths(self) -> list[Place]:
        return in_order(self._folder, "[0-9]*.json")

    def path(self, number: int) -> Place:
        return self._folder / f"{number:08}.json"

    def read(self) -> list[Entry]:
        paths = self.paths()
        return list(map_ahead(self._kind.read, paths, _READS_IN_FLIGHT * (len(paths) > 2)))

    def add(self, entry: Entry, after: list[Entry]) -> bool:
        """Add an entry, unless the log has grown since `after` was read."""
        try:
            entry.write(self.path(len(after) + 1), replace=False)
        except FileExistsError:
            return False
        return True


class Lineage:
    """All that is registered under one name."""

    def __init__(self, folder: Place) -> None:
        self.name = folder.name
        self._versions, self._changes = _Log(folder / "versions", Version), _Log(folder / "changes", Change)

    def versions(self) -> list[Version]:
        return self._versions.read()

    def changes(self) -> list[Change]:
        return self._changes.read()

    def version(self, number: int) -> Version:
        if not (path := self._versions.path(number)).is_file():
            newest = len(self._versions.paths())
            raise InputError(f"{self.name} has no version {number}. Its newest is {newest}.")
        return Version.read(path)

    def promoted(self) -> Version | None:
        paths = self._changes.paths()
        return self.version(Change.read(paths[-1]).version) if paths else None

    def register(self, version: Version) -> Version:
        """Give a run's model the next number, or return the one that it already has."""
        while True:
            versions = self.versions()
            if known := [each for each in versions if each.run == version.run]:
                return known[0]
            version.version = len(versions) + 1
            if self._versions.add(version, versions):
                return version

    def promote(self, number: int, reason: str, after: list[Change] | None = None) -> bool:
        """With `after`, promote only if nothing has changed since those were read."""
        change = Change(action="promote", version=self.version(number).version, reason=reason)
        while True:
            changes = self.changes() if after is None else after
            if (changes and changes[-1].version == number) or self._changes.add(change, changes):
                return True
            if after is not None:
                return False

    def standing(self, changes: list[Change] | None = None) -> list[int]:
        """Return the versions whose promotions have not been undone, oldest first."""
        versions: list[int] = []
        for change in self.changes() if changes is None else changes:
            versions = [*versions, change.version] if change.action == "promote" else versions[:-1]
        return versions

    def roll_back(self, require: Callable[[Version], object]) -> Version:
        """Undo the last promotion that stands. `require` raises if the version before cannot be used."""
        while True:
            if len(standing := self.standing(changes := self.changes())) < 2:
                raise InputError(f"{self.name} has no earlier promoted version to go back to.")
            require(self.version(standing[-2]))
            change = Change(action="rollback", version=standing[-2], reason=f"from version {standing[-1]}")
            if self._changes.add(change, changes):
                return self.version(change.version)


class Registry:
    def __init__(self, folder: Place) -> None:
        self._folder = folder

    def names(self) -> list[str]:
        return sorted(path.parent.parent.name for path in self._folder.glob("*/versions/00000001.json"))

    def of(self, name: str) -> Lineage:
        """Return a name's lineage, which may be empty."""
        return Lineage(self._folder / name)

    def known(self, name: str) -> Lineage:
        if not re.fullmatch(NAME, name) or not (self._folder / name / "versions/00000001.json").is_file():
            names = self.names()
            hint = suggest(name, names) if names else "Train one, or name another workspace."
            raise InputError(
                f"{name} is neither a model's folder nor a name in {self._folder.parent}. {hint}"
            )
        return self.of(name)

    def find(self, reference: str) -> Version:
        """Return `NAME@VERSION`, or the promoted version of `NAME`."""
        name, _, number = reference.rpartition("@")
        if name and number.isdecimal():
            return self.known(name).version(int(number))
        if not (version := self.known(reference).promoted()):
            raise InputError(f"No version of {reference} is promoted. Name one, as in {reference}@1.")
        return version

    def listing(self, name: str | None = None) -> list[dict[str, Any]]:
        """Describe each version of one name, or of all."""
        rows: list[dict[str, Any]] = []
        for lineage in map(self.known, [name] if name else self.names()):
            changes, promoted = defaultdict(list), None
            for change in lineage.changes():
                changes[change.version].append(change.model_dump(mode="json"))
                promoted = change.version
            for version in lineage.versions():
                history = {"promoted": version.version == promoted, "changes": changes[version.version]}
                rows.append(version.model_dump(mode="json") | history)
        return rows
