"""An object or prefix in S3, with the part of `Path`'s interface that stored things need."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any, Self

from graphmill.common.errors import InputError, Outage
from graphmill.common.threads import map_ahead

_PIECE_BYTES = 2**23
_PIECES_IN_FLIGHT = 8
_OUTAGE_SECONDS = 60  # a request is tried again for this long


@dataclass(frozen=True)
class Status:
    size: int
    tag: str
    modified: datetime


@dataclass(frozen=True, order=True)
class S3Path:
    bucket: str
    key: str
    listed: Status | None = field(default=None, compare=False, repr=False)

    @classmethod
    def parse(cls, url: str) -> Self:
        bucket, *names = url.removeprefix("s3://").split("/")
        if not re.fullmatch(r"[\w.-]+", bucket) or {".", ".."} & set(names):
            raise InputError(f"{url} is not an S3 URL. Write s3://bucket/key, with no . or .. in the key.")
        return cls(bucket, "/".join(filter(None, names)))

    def __str__(self) -> str:
        return f"s3://{self.bucket}/{self.key}".rstrip("/")

    def __truediv__(self, name: str) -> "S3Path":
        return S3Path(self.bucket, f"{self.key}/{name}".lstrip("/"))

    @property
    def name(self) -> str:
        return self.key.rpartition("/")[2]

    @property
    def stem(self) -> str:
        return PurePosixPath(self.key).stem

    @property
    def parent(self) -> "S3Path":
        return S3Path(self.bucket, self.key.rpartition("/")[0])

    def absolute(self) -> Self:
        return self

    def relative_to(self, other: object) -> PurePosixPath:
        return PurePosixPath(str(self)).relative_to(str(other))

    def status(self) -> Status:
        """Return the object's size and version, as they were when it was listed if it was."""
        if self.listed:
            return self.listed
        with self._store() as store:
            return _status(store.head(self.key))

    def is_file(self) -> bool:
        with suppress(FileNotFoundError):
            return bool(self.key and self.status())
        return False

    def glob(self, pattern: str) -> list["S3Path"]:
        """Return the objects that match, in order. There are no folders to match."""
        names = (self / pattern).key.split("/")
        fixed = len(self.key.split("/")) if self.key else 0
        while fixed < len(names) - 1 and not re.search(r"[*?[]", names[fixed]):
            fixed += 1
        with self._store() as store:
            found = store.list("/".join(names[:fixed]) or None).collect()
        return sorted(
            S3Path(self.bucket, item["path"], _status(item))
            for item in found
            if _matches(item["path"].split("/")[fixed:], names[fixed:])
        )

    def read_bytes(self) -> bytes:
        with self._store() as store:
            return bytes(store.get(self.key).bytes())

    def read_range(self, start: int, stop: int, tag: str | None = None) -> Any:
        """Return a buffer of some bytes. With `tag`, the object must still be that version."""
        options = {"range": (start, stop)} | ({"if_match": tag} if tag else {})
        with self._store() as store:
            return store.get(self.key, options=options).bytes()

    def download(self, file: Path) -> None:
        """Copy one version of the object to a file, in pieces that are fetched in parallel."""
        status = self.status()

        def fetch(start: int) -> Any:
            return self.read_range(start, min(start + _PIECE_BYTES, status.size), status.tag)

        with file.open("wb") as out:
            out.writelines(map_ahead(fetch, range(0, status.size, _PIECE_BYTES), _PIECES_IN_FLIGHT))

    def upload(self, file: Path, *, replace: bool = True) -> None:
        """Make the file this object, in one step. Without `replace`, raise FileExistsError if it exists."""
        try:
            with self._store() as store:
                store.put(self.key, file, mode="overwrite" if replace else "create")
        except FileExistsError:
            if self.read_bytes() != file.read_bytes():  # or else this request won, and its answer was lost
                raise

    def replace(self, target: Any) -> None:
        with self._store() as store:
            store.rename(self.key, target.key)

    def unlink(self, missing_ok: bool = True) -> None:
        with suppress(FileNotFoundError), self._store() as store:
            store.delete(self.key)

    @contextmanager
    def _store(self) -> Iterator[Any]:
        from obstore import exceptions  # only S3 needs it

        settings = tuple(item for item in os.environ.items() if item[0].startswith("AWS_"))
        try:
            yield _connect(self.bucket, settings, os.getpid())
        except exceptions.AlreadyExistsError:
            raise FileExistsError(str(self)) from None
        except exceptions.PreconditionError:
            raise InputError(f"{self} changed while it was being read. Try again.") from None
        except (exceptions.BaseError, OSError, ValueError) as error:
            raise _explain(self, error) from None


@cache
def _connect(bucket: str, settings: tuple[tuple[str, str], ...], process: int) -> Any:
    """obstore reads the AWS variables itself. Here they tell one connection from another."""
    from obstore.store import S3Store

    is_plain = any("ENDPOINT" in name and value.startswith("http://") for name, value in settings)
    return S3Store(
        bucket,
        client_options={"allow_http": is_plain, "timeout": timedelta(seconds=5 * _OUTAGE_SECONDS)},
        retry_config={
            "max_retries": 100,
            "retry_timeout": timedelta(seconds=_OUTAGE_SECONDS),
            "backoff": {
                "init_backoff": timedelta(seconds=0.1),
                "max_backoff": timedelta(seconds=3),
                "base": 2,
            },
        },
    )


def _explain(path: S3Path, error: Exception) -> Exception:
    """Servers' answers may quote the request, keys included, so only their status is passed on."""
    text = str(error).split("\n\nDebug source")[0]
    status = re.search(r"status code: (\d{3}) ([\w ]*)", text)
    if "NoSuchBucket" in text:
        return InputError(f"There is no bucket {path.bucket!r}. Create it, or check AWS_ENDPOINT_URL.")
    if isinstance(error, FileNotFoundError):
        return FileNotFoundError(f"{path} does not exist")
    if status and int(status[1]) < 500 and status[1] not in ("408", "409", "429"):
        return InputError(
            f"S3 refused {path} ({status[1]} {status[2].strip()}). Check AWS_ACCESS_KEY_ID, "
            "AWS_SECRET_ACCESS_KEY, AWS_REGION and the bucket's policy."
        )
    cause = status[0] if status else " ".join(text.split())[:300]
    return Outage(f"{path} cannot be reached ({cause}). Check the network and AWS_ENDPOINT_URL.")


def _status(item: dict[str, Any]) -> Status:
    return Status(item["size"], item["e_tag"], item["last_modified"])


def _matches(names: Sequence[str], patterns: Sequence[str]) -> bool:
    if not patterns:
        return not names
    if patterns[0] == "**":
        return any(_matches(names[skipped:], patterns[1:]) for skipped in range(len(names) + 1))
    return bool(names) and fnmatchcase(names[0], patterns[0]) and _matches(names[1:], patterns[1:])
