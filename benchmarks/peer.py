"""Measure one script of `benchmarks.peers` in its own environment."""

import json
from dataclasses import dataclass, replace
from pathlib import Path

from benchmarks.environments import Environment
from benchmarks.process import Measurement, run
from benchmarks.synthetic import preload_tables

ALLOCATORS = {
    "installed": {},
    # glibc hands large blocks back at once, so every step faults its buffers in anew. This keeps them.
    "tuned": {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": "16000000000"},
}


@dataclass(frozen=True)
class Peer:
    name: str
    environment: Environment
    script: str  # a module of benchmarks.peers; its first argument is the data folder
    arguments: tuple[object, ...] = ()
    times_itself: bool = True  # it prints its seconds last; otherwise the whole process counts

    def measure(self, work: Path, data: Path, allocator: str) -> Measurement:
        if not self.times_itself:
            preload_tables(data)
        command = [self.environment.python(work), "-m", f"benchmarks.peers.{self.script}", data]
        whole, output = run(
            [*command, *self.arguments], self.environment.variables(work) | ALLOCATORS[allocator]
        )
        return replace(whole, seconds=json.loads(output.splitlines()[-1])) if self.times_itself else whole
