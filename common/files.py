"""Places on disk or in S3, writes that appear whole or not at all, and this machine's cache folder."""

import mmap
import os
import re
import secrets
import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs

from graphmill.common.errors import GraphmillError, InputError
from graphmill.common.memory import stays_in_memory
from graphmill.common.s3 import S3Path

Place = Path | S3Path
DRAFT = ".draft-"  # starts the name of a file that is not yet whole


def locate(location: str | Place, folder: str | Path = "") -> Place:
    """Return a user's URL, or their path made absolute, from `folder` if it is relative."""
    if (text := str(location)).startswith("s3://"):
        return S3Path.parse(text)
    if re.match(r"\w{2,}:/", text):
        raise InputError(f"{text} is not a kind of URL that graphmill reads. Use s3:// or a local path.")
    return Path(folder, Path(text).expanduser()).absolute()


def cache_folder() -> Path:
    """Return the home of everything derived. It may be deleted at any time."""
    return Path(os.environ.get("GRAPHMILL_CACHE") or platformdirs.user_cache_dir("graphmill")).absolute()


def scratch_folder() -> Path:
    """Return a local folder for large files that are on their way somewhere else."""
    (folder := cache_folder() / "scratch").mkdir(parents=True, exist_ok=True)
    return folder


@contextmanager
def scratch_files(names: Iterable[str]) -> Iterator[dict[str, Path]]:
    """Yield an unused path for each name. What is still there at the end is deleted."""
    paths = {name: _new_draft(scratch_folder()) for name in names}
    try:
        yield paths
    finally:
        for path in paths.values():
            path.unlink(missing_ok=True)


@contextmanager
def atomic(path: Place, *, replace: bool = True) -> Iterator[Path]:
    """Yield a local draft to write, then put it at `path` durably, in one step.

    Without `replace`, raise FileExistsError if `path` exists: of several writers, just one wins.
    """
    folder = path.parent if isinstance(path, Path) else scratch_folder()
    folder.mkdir(parents=True, exist_ok=True)
    draft = _new_draft(folder)
    try:
        yield draft
        if isinstance(path, S3Path):
            path.upload(draft, replace=replace)
            return
        sync(draft)
        (os.replace if replace else os.link)(draft, path)
        sync(folder)
    finally:
        draft.unlink(missing_ok=True)


def _new_draft(folder: Path) -> Path:
    return folder / f"{DRAFT}{secrets.token_hex(8)}"


def write_text(path: Place, text: str, *, replace: bool = True) -> None:
    with atomic(path, replace=replace) as draft:
        draft.write_text(text + "\n", encoding="utf-8")


def append_bytes(path: Place, content: bytes) -> None:
    """For one writer. S3 cannot append, so there the object is replaced by a longer one."""
    if isinstance(path, Path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab") as file:
            file.write(content)
        return
    with atomic(path) as draft:
        draft.write_bytes((path.read_bytes() if path.is_file() else b"") + content)


def in_order(folder: Place, pattern: str) -> list[Place]:
    paths: list[Place] = [*folder.glob(pattern)]
    return sorted(paths, key=str)


def remove_folder(folder: Place) -> None:
    """Delete as much of it as can be: this is clean-up, which must not hide the fault that led to it."""
    if isinstance(folder, Path):
        shutil.rmtree(folder, ignore_errors=True)
        return
    with suppress(GraphmillError):
        for path in folder.glob("**/*"):
            path.unlink()


def map_for_writing(descriptor: int, size: int) -> mmap.mmap:
    """Map a file at this size, with its space claimed: a full disk must be an error, and not a crash."""
    os.ftruncate(descriptor, size)
    memory = mmap.mmap(descriptor, size)
    if sys.platform == "linux":
        os.posix_fallocate(descriptor, 0, size)
    ask_for_huge_pages(memory)
    return memory


def ask_for_huge_pages(memory: mmap.mmap) -> None:
    """Huge pages make far fewer faults and TLB misses. It is a hint, which not every system takes.

    They are not for a file that memory cannot hold: each row that is read would fetch 2 MiB from the disk.
    """
    if sys.platform == "linux" and stays_in_memory(len(memory)):
        with suppress(OSError):
            memory.madvise(mmap.MADV_HUGEPAGE)


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
