"""How one side's process is told what to measure, and how it answers. Imported in all environments."""

import json
import sys
import time
import traceback
from collections.abc import Callable
from pathlib import Path

ANSWERS = "seconds.jsonl"


def arguments() -> tuple[Path, Path, list[str]]:
    """Return the folder of tables, a folder to write in, and the rows to measure."""
    return Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:]


def seconds_of(call: Callable[[], object]) -> float:
    started = time.perf_counter()
    call()
    return time.perf_counter() - started


def record(row: str, measure: Callable[[], float]) -> None:
    """Save a row's seconds, or null for a failure, before a later row can crash the process."""
    try:
        seconds = measure()
    except NotImplementedError:
        return
    except Exception:
        seconds = None
        traceback.print_exc()
    with (arguments()[1] / ANSWERS).open("a") as file:
        print(json.dumps([row, seconds]), file=file)
