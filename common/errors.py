"""The errors that reach a user as one message, with no traceback."""

import difflib
import socket
from collections.abc import Iterable


class GraphmillError(Exception):
    """Work that failed for a reason that the message gives."""

    exit_code = 1


class InputError(GraphmillError, ValueError):
    """A fault in what the user gave. The message names its place and the mend."""

    exit_code = 2


class Outage(GraphmillError):
    """Something out of reach for now: the same work may succeed later."""


def out_of_sight(path: object) -> InputError:
    return InputError(
        f"The machine {socket.gethostname()} cannot see {path}. On a cluster, keep graphs, outputs and the "
        "workspace at an s3:// URL, or on a disk that every machine mounts at the same path."
    )


def suggest(name: str, known: Iterable[str]) -> str:
    """Return a sentence that offers the nearest known name, or else lists them."""
    by_folded = {option.casefold(): option for option in known}
    if nearest := difflib.get_close_matches(name.casefold(), by_folded, n=1):
        return f"Did you mean {by_folded[nearest[0]]!r}?"
    return f"Choose from: {examples(by_folded.values(), 12)}."


def examples(values: Iterable[object], limit: int = 3) -> str:
    """Quote the first few values, each cut short enough for a message."""
    values = list(values)
    quoted = [repr(value) for value in values[:limit]]
    shown = [text if len(text) <= 60 else f"{text[:59]}…" for text in quoted]
    return ", ".join(shown + ["…"] * (len(values) > limit))
