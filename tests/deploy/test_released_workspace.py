"""A workspace as the first release stored it, without its graph and bundle. It must open for ever."""

import json
import shutil
from pathlib import Path

import pytest
from graphs import communities, train
from typer.testing import CliRunner

import graphmill as gm
from graphmill.cli import app
from graphmill.deploy.cleaning import collect_garbage
from graphmill.deploy.training import job_of
from graphmill.deploy.workspace import Workspace

RELEASED = Path(__file__).parents[1] / "released" / "workspace"
FILES = sorted(path.relative_to(RELEASED).as_posix() for path in RELEASED.rglob("*.json"))
RUN = "20300101-030000-a1b2c3"


@pytest.fixture(autouse=True)
def home(scratch):
    return Workspace(shutil.copytree(RELEASED, "graphmill-workspace"))


def document(*arguments):
    done = CliRunner().invoke(app, [*arguments, "--json"], catch_exceptions=False)
    return json.loads(done.stdout)


def test_its_run_model_and_schedule_are_listed():
    (run,), (version,), (schedule,) = (document(group, "list") for group in ("runs", "models", "schedule"))
    assert (run["run"], run["name"], run["status"], run["version"]) == (RUN, "papers", "finished", 1)
    assert (version["run"], version["promoted"], version["metrics"]) == (RUN, True, run["metrics"])
    assert (schedule["cron"], schedule["next"]) == ("0 3 * * *", "2030-01-02T03:00:00+00:00")
    assert (schedule["last"]["run"], schedule["last"]["status"]) == (RUN, "promoted")


def test_no_stored_field_is_lost(home):
    stored = json.loads(home.run(RUN).record.read_text())
    assert stored.items() <= document("runs", "show", RUN).items()
    assert "<polyline" in Path(document("runs", "report", RUN)["report"]).read_text()


def test_its_jobs_are_still_jobs(home):
    assert job_of(home.run(RUN).read()).model.hidden == 8
    assert gm.Job.of(gm.Scheduler().get("papers").job).release.warm_start


def test_a_new_run_joins_its_registry():
    assert train(communities(30), name="papers").version == 2


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize(
    ("content", "message"),
    [('{"format": 2}', "has format 2, which is newer"), ('{"format": 1}', "is damaged")],
)
def test_a_file_that_cannot_be_understood_is_named(name, content, message, home):
    (home.path / name).write_text(content)
    with pytest.raises(gm.InputError, match=f"{name} {message}"):
        collect_garbage(dry_run=True)
        document("schedule", "list")
