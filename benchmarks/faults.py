"""Kill workers, machines and the driver at random moments, and interrupt S3. It needs MinIO and Linux.

Every run must finish or resume, with exactly the weights of an unbroken one, and all that is stored must
be whole after every fault. The exit status is 1 otherwise.
"""

import argparse
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil
import yaml

import graphmill as gm
from benchmarks import namespaces
from benchmarks.synthetic import TINY, dataset
from benchmarks.testbed import BUCKET, Host, RayCluster, S3Server
from graphmill.deploy.manifests import RAY_SETTINGS
from graphmill.deploy.workspace import Workspace
from graphmill.trainer.checkpoint import read_checkpoint

WORKERS = 2
SECONDS_IN_START, SECONDS_TO_HANG = 15, 300
QUICK_HEALTH_CHECKS = {"RAY_health_check_timeout_ms": "2000"}  # by default, a silent machine takes a minute
MOST_RESUMES_IN_A_ROW = 3  # with no fault between them


class Trial:
    def __init__(
        self, args: argparse.Namespace, job: Path, s3: S3Server, cluster: RayCluster, hosts: list[Host]
    ):
        self.args, self.job, self.s3, self.cluster = args, job, s3, cluster
        self.random, self.spare, self.started = random.Random(args.seed), hosts, time.monotonic()
        self.hosts: dict[Path, Host] = {}
        self.counts: Counter[str] = Counter()
        kinds = [self.kill_worker, self.kill_machine, self.kill_driver, self.interrupt_s3]
        self.faults = [kinds[(args.seed + number) % len(kinds)] for number in range(args.faults)]
        self.random.shuffle(self.faults)
        for _ in range(WORKERS):
            self.add_machine()

    def run_all(self) -> None:
        unbroken = self.args.expect or self.run_one([])
        self.log(f"an unbroken run's weights have the checksum {unbroken}")
        while self.faults:
            assert self.run_one(self.faults) == unbroken, "the weights differ"
            self.log("the run has the unbroken one's weights")
        print(json.dumps(self.counts))

    def run_one(self, faults: list[Callable[[], bool]]) -> str:
        """Take a run to its end in a new workspace, and return the checksum of its weights."""
        self.counts["runs"] += 1
        self.home = Workspace(f"s3://{BUCKET}/{self.counts['runs']}")
        self.start("train", self.job)
        resumes = 0
        while (status := self.wait_for_a_moment()) != 0:
            if status is not None:
                resumes += 1
                assert resumes <= MOST_RESUMES_IN_A_ROW, "the run does not resume"
                self.resume()
            elif faults and faults[-1]():
                self.counts[faults.pop().__name__] += 1
                self.check_storage()
                resumes = 0
        self.check_storage()
        (record,) = self.home.records()
        assert record.status == "finished", record
        return gm.load_model(record.model).description.checksum

    def wait_for_a_moment(self) -> int | None:
        """Return the driver's exit status, if it ends first.

        Starting takes most of the time, so half of the moments are drawn from while steps are being taken.
        """
        if self.random.random() < 0.5:
            return self.wait(self.random.uniform(0, SECONDS_IN_START))
        deadline, seen = time.monotonic() + SECONDS_TO_HANG, set()
        while len(seen) < 2 and self.wait(0.3) is None:
            assert time.monotonic() < deadline, "the run hangs"
            seen |= {path.status().tag for path in self.home.path.glob("runs/*/checkpoint.safetensors")}
        return self.wait(self.random.uniform(0, 1))

    def resume(self) -> None:
        records = self.home.records()
        self.log(f"the driver ended; runs: {[record.status for record in records]}")
        assert all(record.status != "running" for record in records)
        self.counts["resumes" if records else "starts again"] += 1
        self.start(*(["runs", "resume", records[0].run] if records else ["train", self.job]))

    def start(self, *arguments: object) -> None:
        command = [
            sys.executable,
            "-m",
            "graphmill",
            *map(str, arguments),
            "--workspace",
            str(self.home.path),
        ]
        self.driver = subprocess.Popen(command, env=self.cluster.environment, stdout=subprocess.DEVNULL)

    def wait(self, seconds: float) -> int | None:
        with suppress(subprocess.TimeoutExpired):
            return self.driver.wait(seconds)
        return None

    def check_storage(self) -> None:
        """Each of these raises if what it reads is damaged."""
        self.home.records()
        for manifest in self.home.path.glob("graphs/*/versions/*.json"):
            gm.open_graph(f"{manifest.parent.parent}@{int(manifest.stem)}").verify()
        for checkpoint in self.home.path.glob("runs/*/checkpoint.safetensors"):
            with suppress(FileNotFoundError):  # the run has just finished
                read_checkpoint(checkpoint)
        for description in self.home.path.glob("runs/*/model/model.json"):
            gm.Model.load(description.parent)

    def kill_worker(self) -> bool:
        with suppress(psutil.NoSuchProcess, IndexError):
            self.random.choice(self.cluster.workers()).kill()
            return self.log("killed a worker")
        return False

    def kill_machine(self) -> bool:
        cache = self.random.choice(list(self.hosts))
        host = self.hosts.pop(cache)
        if is_silent := bool(self.args.inside) and not self.counts["kill_machine"] % 2:
            namespaces.set_link(host, "down")  # so that no peer is told, as when the power fails
        self.cluster.kill_node(cache)
        self.spare.append(host)
        self.add_machine()
        return self.log(f"killed a machine{' silently' * is_silent}, and added a new one")

    def kill_driver(self) -> bool:
        ending = self.random.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
        self.driver.send_signal(ending)
        return bool(self.driver.wait(60)) and self.log(f"sent the driver {ending.name}")  # or it had finished

    def interrupt_s3(self) -> bool:
        self.s3.stop()
        time.sleep(seconds := self.random.uniform(1, 8))
        self.s3.start()
        return self.log(f"killed the S3 server, and started it {seconds:.0f} s later")

    def add_machine(self) -> None:
        host = self.spare.pop(0)
        if self.args.inside:
            namespaces.set_link(host, "up")
        self.hosts[self.cluster.add_node(host)] = host

    def log(self, text: str) -> bool:
        print(f"== {time.monotonic() - self.started:.0f} s: {text}", file=sys.stderr, flush=True)
        return True


def write_job(args: argparse.Namespace, folder: Path, address: str) -> Path:
    data = dataset(folder, TINY)
    job: dict[str, Any] = {
        "data": {name: str(data / f"{name}.parquet") for name in ("nodes", "edges")} | {"memory": "16MiB"},
        "task": {"type": "node_classification", "split": [0.8, 0.02, 0.02]},
        "sampler": {"fanout": [10, 5], "batch_size": 256},
        "train": {"epochs": args.epochs, "patience": args.epochs, "checkpoint_seconds": 0.5},
        "resources": {"address": address, "workers": WORKERS, "placement": args.placement},
    }
    (folder / "faults.yaml").write_text(yaml.safe_dump(job))
    return folder / "faults.yaml"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.faults", description=__doc__)
    parser.add_argument("--minio", default=shutil.which("minio"), required=not shutil.which("minio"))
    parser.add_argument("--faults", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--expect", help="an unbroken run's checksum from an earlier trial, to save that run")
    parser.add_argument("--epochs", type=int, default=12, help="of each run")
    parser.add_argument("--placement", default="sharded_edges")
    parser.add_argument("--namespaces", action="store_true", help="one for each machine; needs root")
    parser.add_argument("--inside", help=argparse.SUPPRESS)
    args = parser.parse_args()
    signal.signal(signal.SIGINT, signal.default_int_handler)  # in the background, drivers would ignore it
    count = WORKERS + 4  # the head, S3 and spares
    if args.namespaces and not args.inside:
        with namespaces.network(name := f"gm{os.getpid()}", count) as (head, *_):
            again = [sys.executable, "-m", "benchmarks.faults", *sys.argv[1:], "--inside", name]
            inner = subprocess.Popen([*head.prefix, *again])
            signal.signal(signal.SIGINT, signal.SIG_IGN)  # it gets Ctrl-C too, and has servers to end
            sys.exit(inner.wait())

    head, store, *hosts = namespaces.hosts(args.inside, count) if args.inside else [Host()] * count
    with tempfile.TemporaryDirectory() as folder, S3Server(Path(folder), args.minio, store) as s3:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            del os.environ[name]
        os.environ.update(s3.environment)
        with RayCluster(s3.environment | RAY_SETTINGS | QUICK_HEALTH_CHECKS, head) as cluster:
            trial = Trial(args, write_job(args, Path(folder), cluster.address), s3, cluster, hosts)
            try:
                trial.run_all()
            finally:
                trial.driver.kill()


if __name__ == "__main__":
    main()
