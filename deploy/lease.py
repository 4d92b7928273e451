"""The sole right to work on something in a workspace, which lapses when its holder dies.

In a folder it is a file lock. S3 has no locks, so there a holder creates the next numbered claim, and
keeps rewriting it. On the holder's own machine a file lock still tells at once whether it lives.
"""

import secrets
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

import xxhash
from filelock import FileLock, Timeout

from graphmill.common.errors import GraphmillError, Outage
from graphmill.common.files import Place, write_text
from graphmill.common.s3 import S3Path

SECONDS_TO_LAPSE = 45.0
_BEATS_IN_LAPSE = 9


class Taken(Exception):
    """Another process holds the lease."""


class Lease:
    def __init__(self, folder: Place) -> None:
        self._folder = folder
        self.is_lost = False  # this holder was silent for too long, and another has taken over

    def is_held(self) -> bool:
        if isinstance(self._folder, Path):
            return _is_locked(self._folder / "lock")
        return _is_alive(self._folder.glob("claims/*"))

    @contextmanager
    def held(self) -> Iterator[None]:
        """Hold the lease, or raise `Taken`."""
        with ExitStack() as stack:
            try:
                if isinstance(self._folder, Path):
                    stack.enter_context(FileLock(self._folder / "lock", timeout=1))
                else:
                    stack.enter_context(self._claimed(self._folder))
            except (Timeout, FileExistsError):
                raise Taken from None
            yield

    def require(self) -> None:
        if self.is_lost:
            raise GraphmillError(f"Another process took over {self._folder} while this one was cut off.")

    @contextmanager
    def _claimed(self, folder: S3Path) -> Iterator[None]:
        if _is_alive(claims := folder.glob("claims/*")):
            raise Taken
        claim, successor = (folder / f"claims/{len(claims) + step:08}" for step in (1, 2))
        token, done = secrets.token_hex(16), threading.Event()

        def beat() -> None:
            while not (self.is_lost or done.wait(SECONDS_TO_LAPSE / _BEATS_IN_LAPSE)):
                with suppress(Outage):
                    write_text(claim, token)
                    self.is_lost = successor.is_file()

        witness, heart = _witness(token), threading.Thread(target=beat, daemon=True)
        with FileLock(witness.with_suffix(".lock")):
            witness.touch()
            write_text(claim, token, replace=False)
            heart.start()
            try:
                yield
            finally:
                done.set()
                heart.join()
                with suppress(Outage):  # it lapses
                    write_text(claim, "")
                    witness.unlink()
                    witness.with_suffix(".lock").unlink(missing_ok=True)


def _is_alive(claims: list[S3Path]) -> bool:
    if not claims or not (token := claims[-1].read_bytes().decode().strip()):
        return False
    with suppress(OSError):  # another user's
        if _witness(token).exists():
            return _is_locked(_witness(token).with_suffix(".lock"))
    return (datetime.now(UTC) - claims[-1].status().modified).total_seconds() < SECONDS_TO_LAPSE


def _witness(token: str) -> Path:
    """Return the file that shows a claim to have been made on this machine."""
    return Path(tempfile.gettempdir(), f"graphmill-{xxhash.xxh3_128_hexdigest(token.encode())}")


def _is_locked(path: Path) -> bool:
    with suppress(Timeout), FileLock(path).acquire(blocking=False):
        return False
    return True
