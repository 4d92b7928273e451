import json
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from types import SimpleNamespace

import pyarrow.parquet as pq
import pytest
from graphs import communities, write_job

import graphmill as gm
from graphmill.common.files import write_text
from graphmill.deploy import registry, schedules, training
from graphmill.deploy.runs import Run
from graphmill.deploy.workspace import Workspace


class Clock:
    def __init__(self, text="2030-01-01T00:30"):
        self.now = datetime.fromisoformat(text).replace(tzinfo=UTC)

    def __call__(self):
        return self.now

    def skip(self, **span):
        self.now += timedelta(**span)


def scheduled(clock, cron="0 * * * *", **options):
    job = write_job(communities(90), "train: {epochs: 3}\nmodel: {hidden: 8}")
    scheduler = gm.Scheduler(clock=clock)
    scheduler.add(job, cron, **options)
    return scheduler


def statuses(scheduler):
    return [tick.status for tick in scheduler.run_once().values()]


@pytest.mark.parametrize(
    ("start", "cron", "expected"),
    [
        ("2030-03-09T00:00", "30 2 * * *", ["09 07:30", "10 07:00", "11 06:30"]),  # 02:30 is skipped
        ("2030-11-02T00:00", "30 1 * * *", ["02 05:30", "03 05:30", "04 06:30"]),  # 01:30 comes twice
    ],
)
def test_each_day_has_one_tick_when_the_clocks_change(start, cron, expected):
    clock, fired = Clock(start), []
    scheduler = scheduled(clock, cron, timezone="America/New_York")
    for _ in range(3 * 48):
        clock.skip(minutes=30)
        fired += [f"{clock():%d %H:%M}" for _ in scheduler.run_once()]
    assert fired == expected


def test_missed_ticks_are_one_run_and_unchanged_data_none():
    scheduler = scheduled(clock := Clock())
    assert statuses(scheduler) == []
    clock.skip(days=3)
    assert (statuses(scheduler), statuses(scheduler)) == (["promoted"], [])
    clock.skip(hours=1)
    assert statuses(scheduler) == ["unchanged"]

    pq.write_table(communities(90)["edges"][1:], "edges.parquet")
    scheduler.pause("job")
    clock.skip(hours=5)
    assert statuses(scheduler) == []
    scheduler.pause("job", paused=False)
    assert statuses(scheduler) == []
    assert scheduler.trigger("job").run
    assert [(record.graph_version, record.started_from) for record in Workspace().records()] == [
        (1, None),
        (2, 1),
    ]
    scheduler.remove("job")
    assert scheduler.names() == []


def test_two_schedulers_fire_a_tick_once_and_ticks_do_not_overlap(monkeypatch):
    first, second = scheduled(clock := Clock()), gm.Scheduler(clock=clock)
    started, go, resume = threading.Event(), threading.Event(), schedules.resume
    monkeypatch.setattr(schedules, "resume", lambda *a, **k: (started.set(), go.wait(60), resume(*a, **k))[2])
    clock.skip(hours=1)
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(statuses, first)
        started.wait(60)
        assert statuses(second) == []
        with pytest.raises(gm.InputError, match="already running"):
            second.trigger("job")
        go.set()
    assert (running.result(), statuses(second), len(Workspace().records())) == (["promoted"], [], 1)


@pytest.mark.parametrize(
    ("owner", "name"),
    [(Run, "write"), (training, "fit"), (registry.Lineage, "promote"), (training._Execution, "end")],
)
def test_a_scheduler_that_dies_is_carried_on_from(owner, name, monkeypatch):
    def die(*arguments, **options):
        raise KeyboardInterrupt

    scheduler = scheduled(clock := Clock())
    clock.skip(hours=1)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(owner, name, die)
        scheduler.run_once()
    assert statuses(gm.Scheduler(clock=clock)) == ["promoted"]
    lineage = Workspace().registry.of("job")
    assert (len(Workspace().records()), len(lineage.versions()), len(lineage.changes())) == (1, 1, 1)


def test_a_damaged_schedule_does_not_hold_up_the_others(monkeypatch, capsys):
    scheduler = scheduled(clock := Clock())
    write_text(Workspace().path / "schedules/a/schedule.json", "")
    clock.skip(hours=1)
    monkeypatch.setattr(schedules, "time", SimpleNamespace(sleep=sys.exit))  # after one look
    with pytest.raises(SystemExit):
        scheduler.run()
    assert "a/schedule.json is damaged" in capsys.readouterr().err
    assert scheduler.describe("job")["last"]["status"] == "promoted"


def test_a_failure_keeps_the_model_shows_in_the_list_and_calls_the_webhook(monkeypatch):
    calls = []

    class Hook(BaseHTTPRequestHandler):
        def do_POST(self):
            calls.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(500)
            self.end_headers()

    scheduler = scheduled(clock := Clock(), webhook_variable="HOOK")
    scheduler.trigger("job")
    pq.write_table(communities(90)["nodes"].drop_columns("label"), "nodes.parquet")
    clock.skip(hours=1)
    with HTTPServer(("127.0.0.1", 0), Hook) as server:
        monkeypatch.setenv("HOOK", f"http://127.0.0.1:{server.server_port}/hidden-path")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.handle_request, daemon=True).start()
        assert statuses(scheduler) == ["failed"]
    assert "no column 'label'" in calls[0]["error"]
    assert "no column 'label'" in scheduler.describe("job")["last"]["detail"]
    assert Workspace().registry.find("job").version == 1
    assert not [path for path in Path().rglob("*") if path.is_file() and b"hidden-path" in path.read_bytes()]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cron": "daily"}, "cron expression 'daily'"),
        ({"cron": "0 0 30 2 *"}, "cron expression"),
        ({"timezone": "Mars/Olympus"}, "no time zone"),
        ({"timezone": "../etc"}, "no time zone"),
        ({"webhook_variable": "https://example.org/x"}, "not the URL"),
    ],
)
def test_a_bad_schedule_is_refused(options, message):
    with pytest.raises(gm.InputError, match=message):
        scheduled(Clock(), **options)
    assert gm.Scheduler().names() == []
