"""What can be checked of a job before it is sent or scheduled, without reading its graph's rows."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from graphmill.common.errors import InputError, suggest
from graphmill.deploy.job import Job
from graphmill.storage.column_names import spellings
from graphmill.storage.completion import completed
from graphmill.storage.graph import open_graph
from graphmill.storage.sources import Source
from graphmill.storage.table_files import file_versions
from graphmill.storage.tables import Table
from graphmill.trainer.sites.placement import require_possible
from graphmill.trainer.tasks import OnGraphs
from graphmill.trainer.tasks.edges import OnPairs

_KEYS = "id", "src", "dst"
_MOST_BYTES = 2**28  # of a table that must be fetched or scanned to learn its columns


def check_job(job: Job) -> None:
    """Refuse a job that another process could not read, or that names a column which is not there."""
    job.task.check(job.model, job.sampler)
    require_possible(job.resources.placement, job.sampler)
    noun = "graph" if isinstance(job.task, OnGraphs) else "edge" if isinstance(job.task, OnPairs) else "node"
    known = _columns(job)[noun]
    for key in ("label", "split"):
        name: Any = getattr(job.task, key, None)
        names_a_column = isinstance(name, str) and (key, name) != ("split", "time")
        if known and names_a_column and not spellings([name], known):
            hint = suggest(name, known)
            raise InputError(f"The {noun}s have no column {name!r}. {hint} Name the column in task.{key}.")


def _columns(job: Job) -> dict[str, list[str]]:
    """Return the columns of each kind of table, or none where they are not known."""
    if data := job.data:
        if not all(source.path for source in data.sources):
            raise InputError("A table in memory cannot be sent. Save it as Parquet, and give its path.")
        if max(_bytes_to_open(str(source.path)) for source in data.sources) > _MOST_BYTES:
            return defaultdict(list)
        data = completed(data)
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
    columns = []
    for source in sources:
        table = Table(source, noun, [getattr(source, key) for key in _KEYS if hasattr(source, key)])
        named = [(role, getattr(source, role, None)) for role in (*_KEYS, "weight", "time")]
        for role, name in [*named, *(("features", name) for name in source.features or ())]:
            if name:
                table.require(name, f"data.{noun}s.{role}")
        columns += table.names
    return columns


def _bytes_to_open(location: str) -> int:
    """Of a local Parquet file, only the footer is read."""
    sizes = (
        size
        for path, size, *_ in file_versions(location)
        if not (isinstance(path, Path) and path.suffix == ".parquet")
    )
    return sum(sizes)  # type: ignore[arg-type]
