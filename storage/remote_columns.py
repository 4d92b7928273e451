"""Some columns of a partition in S3, fetched without the others: a worker's labels without every feature.

The manifest vouches for the file's footer, and each page carries its own CRC-32.
"""

import io
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from graphmill.common.s3 import S3Path
from graphmill.storage.manifest import Partition


def footer_of(content: pa.Buffer) -> pa.Buffer:
    """Return the end of a Parquet file: its metadata, their length and the magic number."""
    return content[-8 - int.from_bytes(content[-8:-4].to_pybytes(), "little") :]


def open_remote(path: S3Path, partition: Partition) -> pq.ParquetFile:
    """Raise OSError, now or when a column is read, if the bytes are not those that were written."""
    footer = path.read_range(partition.bytes - partition.footer_bytes, partition.bytes)
    if xxhash.xxh3_128_hexdigest(footer) != partition.footer_checksum:
        raise OSError("another footer")
    return pq.ParquetFile(
        _Ranges(path, partition.bytes),
        metadata=pq.read_metadata(pa.BufferReader(pa.py_buffer(footer))),
        page_checksum_verification=True,
        pre_buffer=False,  # it would join ranges across the columns between them
    )


class _Ranges(io.RawIOBase):
    """A file whose every read is one request."""

    def __init__(self, path: S3Path, size: int) -> None:
        self._path, self._size, self._position = path, size, 0

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def read(self, size: int = -1) -> Any:
        start = self._position
        stop = self.seek(self._size if size < 0 else min(start + size, self._size))
        return self._path.read_range(start, stop) if stop > start else b""
