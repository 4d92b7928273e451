"""Writes that appear whole or not at all, and this machine's cache folder."""

import mmap
import os
import re
import secrets
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs

from graphmill.common.errors import InputError


def local_path(location: str | Path, folder: str | Path = "") -> Path:
    """Return a user's path made absolute, from `folder` if it is relative."""
    if re.match(r"\w{2,}:/", str(location)):
        raise InputError(f"{location} is a URL, and only local paths are supported.")
    return Path(folder, Path(location).expanduser()).absolute()


def cache_folder() -> Path:
    """Return the home of everything derived. It may be deleted at any time."""
    return Path(os.environ.get("GRAPHMILL_CACHE") or platformdirs.user_cache_dir("graphmill")).absolute()


@contextmanager
def atomic(path: Path, *, replace: bool = True) -> Iterator[Path]:
    """Yield a draft to write, then put it at `path` durably, in one step.

    Without `replace`, raise FileExistsError if `path` exists: of several writers, just one wins.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".draft-{secrets.token_hex(8)}")
    try:
        yield draft
        sync(draft)
        (os.replace if replace else os.link)(draft, path)
        sync(path.parent)
    finally:
        draft.unlink(missing_ok=True)


def write_text(path: Path, text: str, *, replace: bool = True) -> None:
    with atomic(path, replace=replace) as draft:
        draft.write_text(text + "\n", encoding="utf-8")


def map_for_writing(descriptor: int, size: int) -> mmap.mmap:
    """Map a file at this size, with its space claimed: a full disk must be an error, and not a crash."""
    os.ftruncate(descriptor, size)
    memory = mmap.mmap(descriptor, size)
    if sys.platform == "linux":
        os.posix_fallocate(descriptor, 0, size)
    ask_for_huge_pages(memory)
    return memory


def ask_for_huge_pages(memory: mmap.mmap) -> None:
    """Huge pages make far fewer faults and TLB misses. It is a hint, which not every system takes."""
    if sys.platform == "linux":
        with suppress(OSError):
            memory.madvise(mmap.MADV_HUGEPAGE)


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
