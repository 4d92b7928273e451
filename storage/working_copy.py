"""Arrow files derived from a graph, kept in this machine's cache and memory-mapped."""

import io
import mmap
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike

from graphmill.common.files import ask_for_huge_pages, map_for_writing
from graphmill.storage.cache import cached


def derived(kind: str, inputs: Iterable[object], build: Callable[[Path], None]) -> pa.Buffer:
    """Map the cached Arrow file for `inputs`."""
    entry = cached(kind, inputs, build, ".arrow")
    with entry.path.open("rb") as file:
        memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    ask_for_huge_pages(memory)
    content = pa.py_buffer(memory)
    return pa.foreign_buffer(content.address, content.size, base=(content, entry))


def map_table(content: pa.Buffer) -> pa.Table:
    return pa.ipc.open_file(content).read_all()


def map_arrays(content: pa.Buffer) -> list[np.ndarray]:
    """Return the flat, read-only arrays of a file that `new_arrays` made."""
    return [column.chunk(0).values.to_numpy() for column in map_table(content).columns]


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
    yield [
        np.frombuffer(memory, array.dtype, len(array), array.ctypes.data - whole.address if len(array) else 0)
        for array in map_arrays(whole)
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
