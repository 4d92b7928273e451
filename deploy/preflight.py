"""What can be checked of a job before it is sent or scheduled, without reading its graph's rows."""

from collections.abc import Sequence
from pathlib import Path

from graphmill.common.errors import InputError, suggest
from graphmill.deploy.job import Job
from graphmill.storage.graph import open_graph
from graphmill.storage.sources import Source
from graphmill.storage.table_files import file_versions
from graphmill.storage.tables import Table
from graphmill.trainer.placement import require_possible
from graphmill.trainer.tasks import OnGraphs
from graphmill.trainer.tasks.edges import OnPairs

_ROLES = "id", "src", "dst", "weight", "time"
_MOST_BYTES = 2**28  # of a table that must be fetched or scanned to learn its columns


def check_job(job: Job) -> None:
    """Refuse a job that another process could not read, or that names a column which is not there."""
    job.task.check(job.model, job.sampler)
    require_possible(job.resources.placement, job.sampler)
    noun = "graph" if isinstance(job.task, OnGraphs) else "edge" if isinstance(job.task, OnPairs) else "node"
    known = _columns(job)[noun]
    for key in ("label", "split"):
        if known and isinstance(name := getattr(job.task, key, None), str) and name not in known:
            hint = suggest(name, known)
            raise InputError(f"The {noun}s have no column {name!r}. {hint} Name the column in task.{key}.")


def _columns(job: Job) -> dict[str, list[str]]:
    """Return the columns of each kind of table, or none where they are not known."""
    if data := job.data:
        return {
            "node": _checked(data.node_tables, "node"),
            "edge": _checked(data.edge_tables, "edge"),
            "graph": _checked([data.graphs] if data.graphs else [], "graph"),
        }
    manifest = open_graph(str(job.graph)).manifest
    return {
        "node": [name for table in manifest.node_types for name in table.columns],
        "edge": [name for table in manifest.relations for name in table.columns],
        "graph": list(manifest.graphs.columns) if manifest.graphs else [],
    }


def _checked(sources: Sequence[Source], noun: str) -> list[str]:
    """Require the columns that these tables' settings name, and return all that they have."""
    columns, is_whole = [], True
    for source in sources:
        if not source.path:
            raise InputError("A table in memory cannot be sent. Save it as Parquet, and give its path.")
        if not _is_quick_to_open(source.path):
            is_whole = False
            continue
        table = Table(source, noun, [])
        named = [(role, getattr(source, role, None)) for role in _ROLES]
        for role, name in [*named, *(("features", name) for name in source.features or ())]:
            if name:
                table.require(name, f"data.{noun}s.{role}")
        columns += table.schema.names
    return columns if is_whole else []


def _is_quick_to_open(location: str) -> bool:
    """Of a local Parquet file, only the footer is read."""
    sizes = (
        size
        for path, size, *_ in file_versions(location)
        if not (isinstance(path, Path) and path.suffix == ".parquet")
    )
    return sum(sizes) <= _MOST_BYTES  # type: ignore[arg-type]
