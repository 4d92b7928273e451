"""This machine's cache of fetched and derived files, which drops the longest unused to stay under its cap.

Each file is named by a digest of what it was made from, so it cannot be stale. A mapping holds a shared
lock on its file, so nothing is dropped while any process reads it.
"""

import fcntl
import os
import shutil
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import xxhash
from filelock import FileLock, Timeout
from pydantic import ByteSize, TypeAdapter, ValidationError

from graphmill.common.errors import InputError
from graphmill.common.files import DRAFT, atomic, cache_folder, scratch_folder

_DISK_SHARE = 0.5  # of what would be free with an empty cache
_SLACK = 0.01  # of the cap: what a process adds before it looks at the total again
_SCRATCH_SECONDS = 24 * 3600
_OWN_FILES = f"graphs/*-{'[0-9a-f]' * 32}/*"  # the folder may hold the user's files too

_room: dict[tuple[Path, int | None], float] = {}


class Entry(NamedTuple):
    path: Path  # stays there for as long as `content` is referred to
    content: pa.Buffer


def cached(kind: str, inputs: Iterable[object], build: Callable[[Path], None], suffix: str) -> Entry:
    """Map the file for `inputs`, which one process builds if it is absent."""
    digest = xxhash.xxh3_128_hexdigest(ascii(list(inputs)).encode())
    path = cache_folder() / "graphs" / f"{kind}-{digest}" / f"data{suffix}"
    with suppress(FileNotFoundError):
        return _map(path)
    cap = _stated_cap()
    with _lock(path.parent):
        with suppress(FileNotFoundError):
            return _map(path)
        shutil.rmtree(path.parent, ignore_errors=True)  # a killed builder's draft
        with atomic(path) as draft:
            build(draft)
        entry = _map(path)
    _make_room(cap, entry.content.size)
    return entry


def _map(path: Path) -> Entry:
    with pa.memory_map(str(path)) as file:
        fcntl.flock(file.fileno(), fcntl.LOCK_SH)
        path.stat()  # it may have been dropped before the lock came
        with suppress(OSError):  # a read-only cache
            os.utime(path)
        return Entry(path, file.read_buffer())


def _lock(folder: Path) -> FileLock:
    return FileLock(cache_folder() / "locks" / folder.name)


def _stated_cap() -> int | None:
    text = os.environ.get("GRAPHMILL_CACHE_SIZE")
    try:
        return TypeAdapter(ByteSize).validate_python(text) if text else None
    except ValidationError:
        raise InputError(f"GRAPHMILL_CACHE_SIZE is {text!r}. Give a size such as 200GB.") from None


def _make_room(stated: int | None, added: int) -> None:
    setting = cache_folder(), stated
    _room[setting] = _room.get(setting, 0) - added
    if _room[setting] > 0:
        return
    for draft, status in _statuses(scratch_folder().glob(f"{DRAFT}*")):
        if time.time() - status.st_mtime > _SCRATCH_SECONDS:
            draft.unlink(missing_ok=True)
    files = _statuses(cache_folder().glob(_OWN_FILES))
    held = sum(status.st_size for _, status in files)
    cap = _DISK_SHARE * (held + shutil.disk_usage(cache_folder()).free) if stated is None else stated
    for path, status in sorted(files, key=lambda item: item[1].st_mtime):
        if held > cap and _drop(path):
            held -= status.st_size
    _room[setting] = min(_SLACK * cap, cap - held)


def _statuses(paths: Iterable[Path]) -> list[tuple[Path, os.stat_result]]:
    found = []
    with suppress(FileNotFoundError):  # other processes drop files too
        for path in paths:
            with suppress(FileNotFoundError):
                found.append((path, path.stat()))
    return found


def _drop(path: Path) -> bool:
    """Delete an entry, unless it is being built or read."""
    with suppress(OSError, Timeout), _lock(path.parent).acquire(blocking=False), path.open("rb") as file:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        shutil.rmtree(path.parent)
        return True
    return False
