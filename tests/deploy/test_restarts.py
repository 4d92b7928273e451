"""When workers start again, and how many, given what a cluster answers."""

import pickle
import socket
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from graphs import communities, train

import graphmill as gm
from graphmill.deploy.resources import Grant, Resources
from graphmill.deploy.session import Fault, Node
from graphmill.deploy.workers import on_workers
from graphmill.storage.importer import import_tables
from graphmill.storage.sources import Data
from graphmill.trainer.inference import output
from graphmill.trainer.team import GpuUse

DEATH, BUG = Fault("worker 1 died"), Fault("worker 0 raised KeyError()", raised=True)
NO_ROOM = Fault("no room", unplaced=True)


class Scripted:
    """Each attempt is (machines, the last step reached, how it ends)."""

    address = "auto"

    def __init__(self, *attempts):
        self.attempts, self.sizes, self.listener = list(attempts), [], lambda event: None

    def call(self, name, *arguments):
        if name == "nodes":
            return [Node(1, 0)] * self.attempts[0][0]
        _, step, ending = self.attempts.pop(0)
        self.sizes.append(arguments[0].workers)
        self.listener({"kind": "step", "done": step})
        return ending or pickle.dumps("done")

    def run(self, **settings):
        return on_workers(self, Resources(**settings), Grant(4, 1, None), print, [])


def test_a_run_shrinks_and_grows_with_the_cluster_and_never_below_its_fewest():
    session = Scripted((4, 1, DEATH), (3, 2, DEATH), (1, 3, DEATH), (9, 3, NO_ROOM), (9, 4, None))
    assert session.run(workers=[2, 4]) == "done"
    assert session.sizes == [4, 3, 2, 4, 2]


def test_faults_are_forgiven_while_the_run_advances():
    assert Scripted(*[(4, step, DEATH) for step in range(1, 20)], (4, 20, None)).run(max_restarts=1) == "done"


@pytest.mark.parametrize(
    ("endings", "message"),
    [
        ([DEATH, *[Fault("later")] * 3], r"^Worker 1 died\. .*: 4"),
        ([BUG, BUG], r"^Worker 0 raised KeyError.*: 2"),
        ([DEATH, NO_ROOM], r"^Worker 1 died\. The cluster had no room for 4 workers"),
    ],
)
def test_a_fault_that_repeats_ends_the_run_with_its_first_cause(endings, message):
    session = Scripted(*[(4, 5, ending) for ending in endings])
    with pytest.raises(gm.GraphmillError, match=message):
        session.run()
    assert not session.attempts


def test_defaults_follow_the_cluster():
    cpus, gpus = [Node(16, 0), Node(8, 0)], [Node(4, 0), Node(64, 8), Node(24, 4)]
    assert Resources().grant("float32", cpus) == Grant(2, 8, None)
    assert Resources(workers=[1, 4]).grant("float32", cpus) == Grant(4, 4, None)
    assert Resources().grant("bfloat16", gpus) == Grant(12, 6, GpuUse())
    with pytest.raises(gm.InputError, match="1 GPU, but the cluster has room for 0"):
        Resources(gpus_per_worker=1).grant("float32", cpus)
    assert Resources(workers=8, gpus_per_worker=1, wait_seconds=600).grant("float32", []).workers == 8


@pytest.mark.parametrize(
    ("resources", "message"),
    [({"workers": [3, 2]}, r"\[fewest, most\]"), ({"address": "http://head:8265"}, "host:port")],
)
def test_bad_resources_are_named(resources, message):
    with pytest.raises(gm.InputError, match=message):
        gm.train({"graph": "g", "task": "node_classification", "resources": resources})


def test_an_absent_cluster_is_named_at_once():
    with socket.socket() as unused, pytest.raises(gm.InputError, match="No Ray cluster answers"):
        unused.bind(("127.0.0.1", 0))
        train(communities(), resources={"address": f"127.0.0.1:{unused.getsockname()[1]}"})


def test_an_import_task_refuses_a_folder_that_its_machine_cannot_see():
    def elsewhere(function, items):
        Path("graph").rename("other-machine")
        return map(function, items)

    with pytest.raises(gm.InputError, match=r"cannot see .*graph\. On a cluster"):
        import_tables(
            Data(**communities()), Path("graph").absolute(), lambda f, items: elsewhere(f, list(items))
        )


def test_parts_replace_only_parts_and_only_when_all_are_written(monkeypatch):
    monkeypatch.setattr(output, "_ROW_GROUP_BYTES", 1)

    def write(workers, rows, publish=True):
        folder, batches = output.PartedOutput(Path("out")), pa.table({"id": range(rows)}).to_batches(1)
        with folder:
            parts = [
                name
                for rank in range(workers)
                for name in output.write_parts(folder.draft, rank, iter(batches))
            ]
            if publish:
                folder.publish(parts)
        return len(list(Path("out").iterdir())), len(pq.read_table("out"))

    assert write(3, 20) == write(1, 5, publish=False) == (7, 60)
    assert write(2, 5) == (3, 10)
    Path("out/mine.parquet").touch()
    with pytest.raises(gm.InputError, match=r"holds other files, such as 'mine\.parquet'"):
        write(1, 1)
