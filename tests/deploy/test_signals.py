"""A signal ends a run as interrupted, wherever its exception is raised."""

import ctypes
import json
import signal
import sys
import time

import pytest
from graphs import communities, write_job

import graphmill as gm
from graphmill import cli
from graphmill.common.signals import exit_on_signals
from graphmill.deploy import entry, training
from graphmill.deploy.runs import Record
from graphmill.deploy.workspace import Workspace

pytestmark = pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")


@pytest.fixture(autouse=True)
def heed_ctrl_c():
    """A suite that runs in the background ignores it."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def dropped(number):
    ctypes.CFUNCTYPE(None, ctypes.c_int)(signal.raise_signal)(number)  # no exception passes through C


def dropped_before_a_long_wait(number):
    dropped(number)
    time.sleep(60)
    raise RuntimeError("it waited to the end")


def turned_into_another_error(number):
    dropped(number)
    raise RuntimeError("no compiled object yet")


def from_the_command_line(job, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["graphmill", "train", job])
    cli.main()


def as_a_submitted_job(job, monkeypatch):
    settings = gm.Job.load(job, ["resources.workers=1"]).as_given()
    Workspace().new_run("sent").write(Record(run="sent", name="job", job=settings))
    task = {"run": "sent", "workspace": str(Workspace().path)}
    monkeypatch.setenv("GRAPHMILL_TASK", json.dumps(task).encode().hex())
    entry.main()


def in_a_schedule(job, monkeypatch):
    gm.Scheduler().add(gm.Job.load(job), "0 3 * * *")
    monkeypatch.setattr(sys, "argv", ["graphmill", "schedule", "trigger", "job"])
    try:
        cli.main()
    finally:
        assert gm.Scheduler().describe("job")["last"]["status"] == "running"  # for the next to carry on


@pytest.mark.parametrize("landing", [dropped, dropped_before_a_long_wait, turned_into_another_error])
@pytest.mark.parametrize(
    ("start", "number"),
    [
        (from_the_command_line, signal.SIGINT),
        (as_a_submitted_job, signal.SIGTERM),
        (in_a_schedule, signal.SIGTERM),
    ],
)
def test_a_signal_interrupts_a_run(start, number, landing, monkeypatch):
    fit, handler = training.fit, signal.getsignal(number)
    monkeypatch.setattr(training, "fit", lambda *arguments: landing(number) or fit(*arguments))
    with pytest.raises(SystemExit) as ending:
        start(write_job(communities(30), "train: {epochs: 2}"), monkeypatch)
    (record,) = Workspace().records()
    assert (ending.value.code, record.status) == (128 + number, "interrupted")
    assert (record.error, record.version) == (f"It received {number.name}.", None)
    assert "it waited" not in repr(list(causes(ending.value)))
    assert (signal.getsignal(number), signal.getitimer(signal.ITIMER_REAL)) == (handler, (0, 0))


def causes(error):
    while error := error.__context__:
        yield error


def test_clean_up_is_left_to_finish():
    cleaned = False
    with pytest.raises(SystemExit), exit_on_signals():
        try:
            turned_into_another_error(signal.SIGTERM)
        finally:
            signal.raise_signal(signal.SIGALRM)  # the reminder
            cleaned = True
    assert cleaned
