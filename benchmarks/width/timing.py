"""How one side's process is told what to measure, and how it answers. Imported in all environments."""

import json
import statistics
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

ANSWERS = "seconds.jsonl"
_WARMING_STEPS, _FEWEST_STEPS, _SECONDS_OF_STEPS = 1, 5, 0.4


def arguments() -> tuple[Path, Path, list[str]]:
    """Return the folder of tables, a folder to write in, and the rows to measure."""
    return Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:]


def warm_up(commands: Callable[[Path, Path], dict[str, Callable[[], object]]]) -> None:
    """Run the commands for the smaller tables of this shape, so that none pays for a first use."""
    tables = arguments()[0]
    with tempfile.TemporaryDirectory(dir=arguments()[1]) as folder:
        for command in commands(
            tables.with_name(f"{tables.name.rpartition('-')[0]}-1"), Path(folder)
        ).values():
            with suppress(NotImplementedError):
                command()


def seconds_of(call: Callable[[], object]) -> float:
    started = time.perf_counter()
    call()
    return time.perf_counter() - started


def step_seconds(train: Callable[[Callable[[], None]], object]) -> float:
    """Return the median of some steady steps. `train` goes on for ever, and calls back after each step."""
    ends: list[float] = []

    def stepped() -> None:
        ends.append(time.perf_counter())
        if len(ends) > _WARMING_STEPS + _FEWEST_STEPS and ends[-1] - ends[_WARMING_STEPS] > _SECONDS_OF_STEPS:
            raise _Enough

    with suppress(_Enough):
        train(stepped)
    return statistics.median(end - start for start, end in pairwise(ends[_WARMING_STEPS:]))


class _Enough(Exception):
    pass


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
