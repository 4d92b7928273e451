"""Time graphmill, DGL and PyG on graphs of many shapes, and print Markdown tables of the ratios.

A cell is the fastest peer's time, with a tuned allocator, over ours.
Where no peer has the work, it is our time. † marks a cell for which a peer failed or ran out of time.
"""

import argparse
import json
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from benchmarks.environments import DGL, PYG
from benchmarks.peer import ALLOCATORS
from benchmarks.process import Failed, run
from benchmarks.width import works
from benchmarks.width.commands import time_commands
from benchmarks.width.inputs import SHAPES, SIZES, tables_of
from benchmarks.width.timing import ANSWERS

PEERS = (DGL, PYG)
_SECONDS_FOR_A_SIDE = 300

Seconds = dict[str, Any]  # by row; None for a failure


class Survey:
    def __init__(self, work: Path, only: list[str]) -> None:
        self.work, self.only = work, only
        self.env = {"GRAPHMILL_CACHE": str(work / "graphmill" / "cache"), "CUDA_VISIBLE_DEVICES": ""}

    def measure(self, tables: Path, sides: list[str]) -> dict[str, Seconds]:
        rows = [row for row in [*works.COMMANDS, *works.on(tables)] if row in (self.only or [row])]
        found = {}
        if "python" in sides:
            found["python"] = self._side(
                [sys.executable, "-m", "benchmarks.width.in_python"], tables, rows, self.env
            )
        if "commands" in sides:
            with self._fresh_folder() as folder:
                whole = dict(time_commands(tables, folder, self.env, self.only or rows))
            found["commands"] = {row: measured.seconds for row, measured in whole.items()}
            found["GB"] = {row: measured.private_gb for row, measured in whole.items()}
        for peer in (peer for peer in PEERS if peer.name in sides):
            env = peer.variables(self.work) | ALLOCATORS["tuned"]
            command = [peer.python(self.work), "-m", "benchmarks.peers.width"]
            found[peer.name] = self._side(command, tables, rows, env)
            found[peer.name]["start-up"] = run([*command, tables, tables], env)[0].seconds
        return found

    def _side(self, command: list[Any], tables: Path, rows: list[str], env: dict[str, str]) -> Seconds:
        with self._fresh_folder() as folder:
            (folder / ANSWERS).touch()
            found: Seconds = {}
            try:
                run([*command, tables, folder, *rows], env, _SECONDS_FOR_A_SIDE)
            except Failed as error:
                print(f"{command[0]} on {tables.name}: {error}", file=sys.stderr)
                found = dict.fromkeys(rows)  # those that it never reached count as failures
            return found | dict(map(json.loads, (folder / ANSWERS).read_text().splitlines()))

    @contextmanager
    def _fresh_folder(self) -> Iterator[Path]:
        """Working copies are part of an import's cost. Kernels, compiled once per install, are not."""
        (folder := self.work / "graphmill" / "width").mkdir(parents=True, exist_ok=True)
        try:
            yield folder
        finally:
            for used in (folder, Path(self.env["GRAPHMILL_CACHE"], "graphs")):
                shutil.rmtree(used, ignore_errors=True)


def cell(found: dict[str, Seconds], side: str, row: str) -> str:
    if not (ours := found.get(side, {}).get(row, 0)):
        return "failed" if ours is None else ""
    theirs = [
        seconds[row] + (seconds["start-up"] if side == "commands" else 0)
        for seconds in (found.get(peer.name, {}) for peer in PEERS)
        if seconds.get(row)
    ]
    if side == "GB":
        return f"{ours:.1f}"
    mark = "†" * any(found.get(peer.name, {}).get(row, 0) is None for peer in PEERS)
    if not theirs:
        return f"{ours:.1f} s{mark}" if ours >= 1 else f"{ours * 1e3:.0f} ms{mark}"
    ratio = min(theirs) / ours
    return f"{ratio:.1f}×{mark}" if ratio >= 1 else f"**{ratio:.2f}×**{mark}"


def markdown(results: dict[str, dict[str, Seconds]]) -> Iterator[str]:
    """Pairs are for the two sizes."""
    shapes = [shape for shape in SHAPES if any(f"{shape}-{size}" in results for size in SIZES)]
    for side, title in {"commands": "Command", "python": "In Python", "GB": "Peak private GB"}.items():
        yield from ("", f"| {title} | {' | '.join(shapes)} |", f"|---|{'--:|' * len(shapes)}")
        for row in dict.fromkeys(row for found in results.values() for row in found.get(side, {})):
            pairs = [
                [cell(results.get(f"{shape}-{size}", {}), side, row) for size in SIZES] for shape in shapes
            ]
            yield f"| {row} | {' | '.join(' / '.join(filter(None, pair)) for pair in pairs)} |"


def main() -> None:
    sides = ["python", "commands", *(peer.name for peer in PEERS)]
    parser = argparse.ArgumentParser(prog="python -m benchmarks.width", description=__doc__)
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=SHAPES)
    parser.add_argument("--sizes", nargs="+", type=int, choices=SIZES, default=SIZES)
    parser.add_argument("--sides", nargs="+", choices=sides, default=sides)
    parser.add_argument(
        "--rows", nargs="+", default=[], help="a command needs those before it; also `submit`"
    )
    parser.add_argument("--work", type=Path, default=Path(__file__).parent.parent / "work")
    args = parser.parse_args()
    survey, results = Survey(work := args.work.resolve(), args.rows), {}
    for peer in (peer for peer in PEERS if peer.name in args.sides):
        peer.prepare(work)
    (saved := work / "results" / f"{time.strftime('%Y%m%d-%H%M%S')}-width.json").parent.mkdir(exist_ok=True)
    for tables in (tables_of(work, shape, size) for size in args.sizes for shape in args.shapes):
        print(time.strftime("%H:%M:%S"), tables.name, file=sys.stderr, flush=True)
        results[tables.name] = survey.measure(tables, args.sides)
        saved.write_text(json.dumps(results, indent=1))
    print("\n".join(markdown(results)))


if __name__ == "__main__":
    main()
