"""Sending jobs to a cluster's Ray Jobs API, and following them through the workspace.

It speaks the REST API, since Ray's own client lets environment variables override the address it is given.
"""

import json
import os
import re
import secrets
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import requests
import xxhash

from graphmill.common.errors import GraphmillError, InputError, Outage
from graphmill.common.files import Place, locate
from graphmill.deploy.job import Job
from graphmill.deploy.parcel import pack
from graphmill.deploy.preflight import check_job
from graphmill.deploy.runs import Record, Result, Run
from graphmill.deploy.training import job_of
from graphmill.deploy.workspace import Workspace
from graphmill.storage.graph import open_graph

_ENTRYPOINT = "python -m graphmill.deploy.entry"  # a shell reads this, so all else goes in a variable
_POLL_SECONDS = 0.5
_SECONDS_TO_ANSWER = 60
_SECONDS_TO_CHECK = 120
_ENDED = ("SUCCEEDED", "FAILED", "STOPPED")


class Client:
    """Sends jobs to the Ray dashboard at `address`. The cluster must see the workspace too.

    The token is `token`, else RAY_AUTH_TOKEN, else in RAY_AUTH_TOKEN_PATH or ~/.ray/auth_token.
    """

    def __init__(
        self, address: str, workspace: str | Place | None = None, *, token: str | None = None
    ) -> None:
        if not re.fullmatch(r"https?://[^/@\s?#]+(/[^\s?#]*)?", address):
            raise InputError(
                "The address must be a Ray dashboard's URL, such as http://head:8265, with no password."
            )
        self.address, self.home = address.rstrip("/"), Workspace(workspace)
        self._token = (token or _stored_token()).strip()

    def submit(self, job: Job | dict[str, Any] | str | Path, *, key: str | None = None) -> "Submission":
        """Check a job, and start it. Of all calls with the same job name and `key`, only one starts a run."""
        job = Job.of(job)
        check_job(job)
        self._call("GET", "version")  # a wrong address or token must leave no run
        name = key and f"key-{xxhash.xxh3_64_hexdigest(f'{job.name}/{key}'.encode())}"
        run = self.home.new_run(name)
        if not run.record.is_file():
            self.require_visible(job)
            with suppress(FileExistsError):
                run.write(Record(run=run.id, name=job.name, job=job.as_given()), replace=False)
        return self.send(run.id, again=False)

    def run(self, name: str) -> "Submission":
        """Attach to a run by its id, from any process."""
        return Submission(self, self.home.run(name))

    def send(self, name: str, overrides: Sequence[str] = (), *, again: bool = True) -> "Submission":
        """Start a run that the workspace has a record of. With `again`, carry on one that ended early."""
        submission = self.run(name)
        run, record = submission.run, submission.run.read()
        is_unsent = record.status == "pending" and not record.submissions
        if is_unsent or (again and submission.status() in ("failed", "interrupted")):
            job_of(record, overrides)  # a bad override must not reach the stored record
            record.cluster, record.submissions = self.address, record.submissions + 1
            record.status, record.error = "pending", None
            if run.claim_submission(record.submissions):
                run.forget_stop()
                run.write(record)
        if record.status == "pending":  # whoever wrote that may have died before it sent the job
            task = {"workspace": str(self.home.path), "run": name}
            self._start(_job_id(record), job_of(record), task)
        return submission

    def state_of(self, record: Record) -> dict[str, Any] | None:
        """Return what Ray knows of the run's last submission, if anything."""
        return self._call("GET", f"jobs/{_job_id(record)}", missing_ok=True)

    def stop(self, record: Record) -> None:
        self._call("POST", f"jobs/{_job_id(record)}/stop", missing_ok=True)

    def last_words(self, submission: str) -> str:
        answer = self._call("GET", f"jobs/{submission}/logs", missing_ok=True) or {}
        lines = answer.get("logs", "").splitlines()
        return lines[-1].removeprefix("error: ") if lines else ""

    def require_visible(self, job: Job) -> None:
        """Have the cluster look for each local path. S3 looks the same from everywhere."""
        given = (
            [source.path for source in job.data.sources] if job.data else [open_graph(str(job.graph)).path]
        )
        paths = [str(path) for path in given if path and isinstance(locate(path), Path)]
        marker = self.home.path / f".seen-{secrets.token_hex(8)}"
        if isinstance(marker, Path):
            marker.parent.mkdir(parents=True, exist_ok=True)
            marker.touch()
            paths.append(str(marker))
        if not paths:
            return
        name, deadline = f"check-{secrets.token_hex(8)}", time.monotonic() + _SECONDS_TO_CHECK
        try:
            self._start(name, job, {"paths": paths})
            while (state := self._call("GET", f"jobs/{name}"))["status"] not in _ENDED:
                if time.monotonic() > deadline:
                    raise Outage(f"The cluster at {self.address} started no job in {_SECONDS_TO_CHECK} s.")
                time.sleep(_POLL_SECONDS)
            if state["status"] != "SUCCEEDED":
                raise InputError(self.last_words(name) or state["message"])
            self._call("DELETE", f"jobs/{name}")
        finally:
            marker.unlink(missing_ok=True)

    def _start(self, name: str, job: Job, task: dict[str, Any]) -> None:
        parcel = pack(job.model)
        package = f"_ray_pkg_{xxhash.xxh3_128_hexdigest(parcel)}.zip"
        self._call("PUT", f"packages/gcs/{package}", data=parcel)
        variables = {"GRAPHMILL_TASK": json.dumps(task).encode().hex()}  # Ray would expand a $ in it
        request: dict[str, Any] = {
            "entrypoint": _ENTRYPOINT,
            "submission_id": name,
            "runtime_env": {"working_dir": f"gcs://{package}", "env_vars": variables},
        }
        if "run" in task and job.resources.workers == 1:  # the driver is the worker, so Ray must place it
            request["entrypoint_num_cpus"] = job.resources.cpus_per_worker or 1
            request["entrypoint_num_gpus"] = job.resources.gpus_per_worker or 0
        self._call("POST", "jobs/", json=request)

    def _call(self, method: str, path: str, missing_ok: bool = False, **content: Any) -> Any:
        if not self._token.isprintable() or not self._token.isascii():
            raise InputError("The Ray token holds characters that no token has. Copy it again.")
        headers = {"Authorization": f"Bearer {self._token}"} if self._token else {}
        url = f"{self.address}/api/{path}"
        try:
            answer = requests.request(method, url, headers=headers, timeout=_SECONDS_TO_ANSWER, **content)
        except requests.RequestException as error:
            raise Outage(f"No Ray dashboard answers at {self.address} ({type(error).__name__}).") from None
        if answer.status_code in (401, 403):
            raise InputError(
                f"The cluster at {self.address} {'refused the' if self._token else 'needs a'} token. "
                "Set RAY_AUTH_TOKEN to the one that `ray get-auth-token` prints on its head."
            )
        if (answer.status_code == 404 and missing_ok) or (not answer.ok and "already exists" in answer.text):
            return None
        if not answer.ok:
            last = (answer.text.strip().splitlines() or [answer.reason])[-1][:300]
            raise GraphmillError(f"The cluster at {self.address} answered {answer.status_code}: {last}")
        return answer.json() if "json" in answer.headers.get("Content-Type", "") else None


class Submission:
    """A run on a cluster. Once it has started, all but `stop` read only the workspace."""

    def __init__(self, client: Client, run: Run) -> None:
        self._client, self.run, self.id = client, run, run.id

    def status(self) -> str:
        """Return pending, running, finished, failed or interrupted."""
        return self._record().status

    def logs(self) -> str:
        return self.run.log()

    def follow(self) -> Iterator[str]:
        """Yield the log's lines as they come, until the run ends."""
        return self.run.follow(self._attended)

    def wait(self, timeout: float | None = None) -> Result:
        """Return the result, or raise the run's error."""
        started = time.monotonic()
        while (record := self._attended()).is_live:
            if timeout is not None and time.monotonic() - started > timeout:
                raise TimeoutError(f"The run {self.id} is still {record.status} after {timeout:g} s.")
            time.sleep(_POLL_SECONDS)
        if record.status != "finished":
            raise GraphmillError(f"The run {self.id} {record.status}: {record.error or 'its driver died.'}")
        return Result.of(record)

    def stop(self) -> None:
        self.run.ask_to_stop()
        record = self.run.read()
        try:
            self._client.stop(record)
        except Outage:
            if record.status != "running":  # or else it was resumed elsewhere, and sees the workspace
                raise

    def _attended(self) -> Record:
        """Return the record. A cluster that was replaced before the run began is sent it again."""
        if (record := self._record()).status == "pending" and not self._client.state_of(record):
            self._client.send(self.id, again=False)
        return record

    def _record(self) -> Record:
        """Return the record. If the job ended before it could write one, write why."""
        if (record := self.run.read()).status != "pending":
            return record
        state = self._client.state_of(record)
        has_ended = state["status"] in _ENDED if state else self.run.is_asked_to_stop()
        if has_ended and (record := self.run.read()).status == "pending":
            if state and state["status"] != "STOPPED":
                record.status = "failed"
                record.error = self._client.last_words(state["submission_id"]) or state["message"]
            else:
                record.status, record.error = "interrupted", "It was stopped before it began."
            self.run.write(record)
        return record


def _job_id(record: Record) -> str:
    return f"{record.run}-{record.submissions}"


def _stored_token() -> str:
    path = Path(os.environ.get("RAY_AUTH_TOKEN_PATH") or Path.home() / ".ray" / "auth_token")
    return os.environ.get("RAY_AUTH_TOKEN") or (path.read_text() if path.is_file() else "")
