"""Freeing what no kept run, model or graph version needs."""

import re
import time
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from graphmill.common.files import Place, locate, remove_folder
from graphmill.deploy.runs import Record
from graphmill.deploy.schedules import Scheduler
from graphmill.deploy.workspace import Workspace
from graphmill.storage.graph import open_graph
from graphmill.storage.manifest import Manifest, manifest_path, versions

_OURS = re.compile(r"/data/[0-9a-f]{16}/")  # a graph's folder may hold the user's own `data` too


def collect_garbage(
    graphs: Iterable[str | Place] = (),
    *,
    workspace: str | Place | None = None,
    keep: int = 5,
    hours: float = 24,
    dry_run: bool = False,
) -> dict[str, Any]:
    """Clean the workspace, and any other graphs that are named. Nothing younger than `hours` is touched.

    Each name keeps its last `keep` runs, and those of the promoted version and of the `keep` before it.
    Each graph keeps its last `keep` versions, and those that kept runs and schedules name.
    """
    home, before = Workspace(workspace), time.time() - 3600 * hours
    roots = {_real(manifest.parent.parent) for manifest in home.path.glob("graphs/*/versions/*.json")}
    roots |= {_real(open_graph(graph).path) for graph in graphs}
    records, scheduler = home.records(), Scheduler(home.path)
    runs = _unneeded_runs(home, records, keep, before)
    gone = {record.run for record in runs}
    references = [  # each is a graph's path, with or without @VERSION
        f"{record.graph}@{record.graph_version}" if record.graph else record.job.get("graph")
        for record in records
        if record.run not in gone
    ]
    references += [scheduler.get(name).job.get("graph") for name in scheduler.names()]
    in_use = defaultdict(set)
    for root, _, number in (reference.rpartition("@") for reference in filter(None, references)):
        if root and number.isdecimal():
            in_use[_real(root)].add(int(number))

    folders = [home.run(record.run).folder for record in runs]
    manifests, unlisted = list[Place](), list[Place]()
    for root in sorted(roots, key=str):
        old, files = _unneeded_files(root, in_use[root], keep, before)
        manifests, unlisted = manifests + old, unlisted + files
    files = [*manifests, *unlisted, *(path for folder in folders for path in _files(folder))]
    freed = {"runs": [record.run for record in runs], "versions": len(manifests), "files": len(files)}
    freed["bytes"] = sum(_size_and_time(path)[0] for path in files)
    if not dry_run:
        for folder in folders:
            (folder / "run.json").unlink(missing_ok=True)  # first, so that no half of a run is listed
            remove_folder(folder)
        for path in [*manifests, *unlisted]:
            path.unlink(missing_ok=True)
    return freed


def _unneeded_runs(home: Workspace, records: list[Record], keep: int, before: float) -> list[Record]:
    by_name, kept = defaultdict(list), set()
    for record in records:
        by_name[record.name].append(record)
    for name, theirs in by_name.items():
        lineage = home.registry.of(name)
        numbers = lineage.standing()[-keep - 1 :]
        finished = [record for record in theirs if record.status == "finished"]
        recent = {record.run for record in [*finished[-keep:], *theirs[-keep:]]}
        for record in theirs:
            is_young = (record.ended or record.started).timestamp() > before
            if record.run in recent or is_young or record.is_live:
                kept.add(record.run)
                if record.started_from and record.status != "finished":  # it resumes from that model too
                    numbers.append(record.started_from)
        kept |= {version.run for version in lineage.versions() if version.version in numbers}
    return [record for record in records if record.run not in kept]


def _unneeded_files(
    root: Place, in_use: set[int], keep: int, before: float
) -> tuple[list[Place], list[Place]]:
    """Return the manifests to delete, and the files that no other lists.

    A file that an import or an append has yet to commit is spared by its age alone.
    """
    files = [path for path in _files(root / "data") if _OURS.match(str(path).removeprefix(str(root)))]
    numbers = versions(root)  # after the files, so that none is listed unseen
    old, listed = [], set()
    for number, successor in zip(numbers, [*numbers[1:], None], strict=True):
        # A reader may have opened it at any time until its successor came.
        is_young = successor is None or _size_and_time(manifest_path(root, successor))[1] > before
        if is_young or number in in_use or number in numbers[-keep:]:
            listed |= {str(root / file.path) for file in Manifest.read(manifest_path(root, number)).files}
        else:
            old.append(manifest_path(root, number))
    return old, [path for path in files if str(path) not in listed and _size_and_time(path)[1] <= before]


def _real(location: str | Place) -> Place:
    """Return one name for a graph, however a job or a command has spelled its path."""
    place = locate(location)
    return place.resolve() if isinstance(place, Path) else place


def _files(folder: Place) -> list[Place]:
    return [path for path in folder.glob("**/*") if path.is_file()]


def _size_and_time(path: Place) -> tuple[int, float]:
    if isinstance(path, Path):
        return path.stat().st_size, path.stat().st_mtime
    return path.status().size, path.status().modified.timestamp()
