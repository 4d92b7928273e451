"""Arrow files derived from a graph, kept in this machine's cache and memory-mapped.

Each is named by a digest of what it was made from, so it cannot be stale. Processes share its pages.
"""

import io
import mmap
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash
from filelock import FileLock
from numpy.typing import DTypeLike

from graphmill.common.files import ask_for_huge_pages, atomic, cache_folder, map_for_writing


def derived(kind: str, inputs: Iterable[object], build: Callable[[Path], None]) -> Path:
    """Return the cached file for `inputs`, which one process builds if it is absent."""
    digest = xxhash.xxh3_128_hexdigest(ascii(list(inputs)).encode())
    path = cache_folder() / "graphs" / f"{kind}-{digest}" / "data.arrow"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_name("lock")):
            if not path.exists():
                for abandoned in path.parent.glob(".draft-*"):
                    abandoned.unlink()
                with atomic(path) as draft:
                    build(draft)
    return path


def map_table(path: Path) -> pa.Table:
    with path.open("rb") as file:
        memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    ask_for_huge_pages(memory)
    return pa.ipc.open_file(pa.py_buffer(memory)).read_all()


def map_arrays(path: Path) -> list[np.ndarray]:
    """Return the flat, read-only arrays of a file that `new_arrays` made."""
    return [column.chunk(0).values.to_numpy() for column in map_table(path).columns]


@contextmanager
def new_arrays(path: Path, **layout: tuple[DTypeLike, int]) -> Iterator[list[np.ndarray]]:
    """Yield zeroed flat arrays that live in a new file, so that filling them takes no private memory.

    The file is an Arrow table of one row, with a `large_list` column for each array.
    """
    table = pa.table({name: _zeros(*shape) for name, shape in layout.items()})
    options = pa.ipc.IpcWriteOptions(allow_64bit=True)
    with _ZerosUnwritten(path, "w") as file, pa.ipc.new_file(file, table.schema, options=options) as writer:
        writer.write_table(table)
    with path.open("r+b") as written:
        memory = map_for_writing(written.fileno(), path.stat().st_size)
    whole = pa.py_buffer(memory)
    arrays = [column.chunk(0).values.to_numpy() for column in pa.ipc.open_file(whole).read_all().columns]
    yield [
        np.frombuffer(memory, array.dtype, len(array), array.ctypes.data - whole.address if len(array) else 0)
        for array in arrays
    ]
    memory.flush()


def _zeros(dtype: DTypeLike, length: int) -> pa.LargeListArray:
    unbacked = mmap.mmap(-1, max(1, length * np.dtype(dtype).itemsize), mmap.MAP_PRIVATE, mmap.PROT_READ)
    return pa.LargeListArray.from_arrays([0, length], np.frombuffer(unbacked, dtype, length))


class _ZerosUnwritten(io.FileIO):
    """Skips the large writes, which here are all zeros."""

    def write(self, data: Any) -> int:
        if len(data) < 2**20:
            return super().write(data)
        self.seek(len(data), io.SEEK_CUR)
        return len(data)
