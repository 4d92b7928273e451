"""Measure graphmill and its peers, one process at a time, and print a Markdown table.

The exit status is 1 if a measurement failed. A missed target shows only in the table.
"""

import argparse
import json
import os
import platform
import re
import sys
import time
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import psutil
import torch

from benchmarks import report
from benchmarks.cases import CASES
from benchmarks.environments import versions
from benchmarks.ours import Graphmill
from benchmarks.peer import ALLOCATORS
from benchmarks.process import Failed, Measurement
from benchmarks.synthetic import SCALES, dataset


class Recorder:
    """Takes measurements and saves after each, so that an interrupted run loses only the last."""

    def __init__(self, path: Path, results: dict[str, Any]) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self.path = path
        self.results = results
        self.failed = False

    def record(self, keys: list[str], measure: Callable[[], Measurement]) -> None:
        log(f"{' / '.join(keys)}: ", end="")
        try:
            result = asdict(measure())
        except Failed as error:
            result = {"error": str(error)}
            self.failed = True
        log(result.get("error") or report.describe(result, memory=True))
        section = self.results["cases"]
        for key in keys[:-1]:
            section = section.setdefault(key, {})
        section[keys[-1]] = result
        self.path.write_text(json.dumps(self.results, indent=2) + "\n")


def log(text: str, end: str = "\n") -> None:
    print(text, end=end, file=sys.stderr, flush=True)


def machine() -> dict[str, Any]:
    model = re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())
    return {
        "cpu": f"{model[1] if model else platform.machine()} with {torch.backends.cpu.get_cpu_capability()}",
        "cores": len(os.sched_getaffinity(0)),
        "memory_gb": psutil.virtual_memory().total / 1e9,
    }


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"{', '.join(CASES)}; default: all")
    parser.add_argument("--scale", choices=SCALES, default="full", help="the targets are set for full")
    parser.add_argument(
        "--work", type=Path, default=Path(__file__).parent / "work", help="for data, peers and results"
    )
    parser.add_argument("--no-peers", action="store_true", help="measure graphmill alone")
    args = parser.parse_args()
    if unknown := [name for name in args.cases if name not in CASES]:
        parser.error(f"no case named {unknown[0]}; choose from {', '.join(CASES)}")
    return args


def main() -> int:
    args = parse_arguments()
    work, shape = args.work.resolve(), SCALES[args.scale]
    names = [name for name in CASES if name in (args.cases or CASES)]
    peers = {name: [] if args.no_peers else CASES[name].peers for name in names}

    log(f"Preparing the graph and the environments in {work}")
    libraries = {"graphmill": versions(Path(sys.executable), ["graphmill", "torch", "numba", "pyarrow"])}
    for environment in dict.fromkeys(peer.environment for name in names for peer in peers[name]):
        libraries[environment.name] = environment.prepare(work)
    data = dataset(work, shape)

    cases = {name: {"ours": {}, "peers": {}} for name in names}
    recorder = Recorder(
        work / "results" / f"{time.strftime('%Y%m%d-%H%M%S')}-{args.scale}.json",
        {"machine": machine(), "versions": libraries, "graph": asdict(shape), "cases": cases},
    )
    ours = Graphmill(work, shape)
    for name in names:
        for title, measure in CASES[name].rows.items():
            recorder.record([name, "ours", title], partial(measure, ours))
        for peer in peers[name]:
            for allocator in ALLOCATORS:
                keys = [name, "peers", peer.name, allocator]
                recorder.record(keys, partial(peer.measure, work, data, allocator))

    print(report.markdown(recorder.results))
    log(f"Saved to {recorder.path}")
    return int(recorder.failed)


if __name__ == "__main__":
    sys.exit(main())
