"""The files that a table's path, glob or URL stands for."""

import glob
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from graphmill.common.errors import InputError
from graphmill.common.files import Place, locate
from graphmill.common.s3 import S3Path
from graphmill.common.threads import map_ahead
from graphmill.storage.cache import cached

_DOWNLOADS = 4


class File(NamedTuple):
    name: str  # the user's path or URL
    path: Path  # where it can be read
    hold: object = None  # keeps a fetched copy in the cache


def local_files(location: str) -> list[File]:
    """Return a table's files, having fetched those in S3 that this machine lacks."""
    files = _list_files(location)
    return list(map_ahead(_make_local, files, 0 if isinstance(files[0], Path) else _DOWNLOADS))


def file_versions(location: str) -> list[tuple[object, ...]]:
    """Return, for each file, values that change whenever it does."""
    return [_version(path) for path in _list_files(location)]


def _make_local(path: Place) -> File:
    if isinstance(path, Path):
        return File(str(path), path)
    suffix = PurePosixPath(path.name).suffix[:16]  # tells DuckDB of compression
    return File(str(path), *cached("table", _version(path), path.download, suffix))


def _version(path: Place) -> tuple[object, ...]:
    if isinstance(path, S3Path):
        return str(path), path.status().size, path.status().tag
    status = path.stat()
    return path, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _list_files(location: str) -> Sequence[Place]:
    """Return the data files, without markers such as _SUCCESS and hidden files."""
    exact = locate(location)
    if not (files := _on_disk(exact) if isinstance(exact, Path) else _in_bucket(exact)):
        raise InputError(f"There is no file at {location}. Check the path.")
    return files


def _on_disk(exact: Path) -> list[Path]:
    matches = [exact] if exact.exists() else sorted(map(Path, glob.glob(str(exact), recursive=True)))  # noqa: PTH207
    files = [
        path
        for match in matches
        for path in (sorted(match.rglob("*")) if match.is_dir() else [match])
        if path.is_file() and (path == exact or not _is_hidden(path.relative_to(match).parts or [path.name]))
    ]
    return list(dict.fromkeys(files))


def _in_bucket(exact: S3Path) -> list[S3Path]:
    if exact.is_file() and exact.status().size:  # an empty object may mark a folder
        return [S3Path(exact.bucket, exact.key, exact.status())]
    matches = exact.glob("**/*") or S3Path(exact.bucket, "").glob(f"{exact.key}/**")
    depth = len(PurePosixPath(exact.key).parts)
    return [
        path
        for path in matches
        if path.status().size and not _is_hidden(path.key.split("/")[depth:] or [path.name])
    ]


def _is_hidden(names: Sequence[str]) -> bool:
    return any(name.startswith(("_", ".")) for name in names)
