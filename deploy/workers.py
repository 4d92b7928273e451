"""Work on a group of workers, started again when a worker or a machine is lost."""

import pickle
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from graphmill.common.errors import GraphmillError
from graphmill.common.files import Place
from graphmill.deploy.resources import Grant, Resources
from graphmill.deploy.session import Attempt, Fault, Node, Session
from graphmill.trainer.team import Event, Team

_SECONDS_TO_START_MORE = 30.0  # to wait for more workers than the fewest
_SECONDS_TO_START = 300.0


def on_workers[Value](
    session: Session, resources: Resources, grant: Grant, work: Callable[[Team], Value], needs: list[Place]
) -> Value:
    """Call `work` on every worker, and return the leader's result. It must be safe to call again.

    Only faults with no new step between them count towards `max_restarts`.
    """
    each = Node(grant.cpus_per_worker or 1, int(bool(grant.gpu)))
    session.local = Node(grant.workers * each.cpus, grant.workers * each.gpus)
    equipped = pickle.dumps(partial(_equipped, work, grant, resources))
    listener, fewest = session.listener, resources.fewest_workers or grant.workers
    faults: list[Fault] = []
    furthest = 0

    def watch(event: Event) -> None:
        nonlocal furthest
        if event["kind"] == "step" and event["done"] > furthest:
            furthest = event["done"]
            faults.clear()
        listener(event)

    session.listener = watch
    while True:
        room = grant.room_on(session.call("nodes")) if session.address else grant.workers
        workers = fewest if any(fault.unplaced for fault in faults) else max(fewest, min(room, grant.workers))
        wait = _SECONDS_TO_START_MORE if workers > fewest else resources.wait_seconds or _SECONDS_TO_START
        listener({"kind": "note", "text": f"Starting {workers} worker{'s' * (workers > 1)} on Ray"})
        spread = not grant.gpu or resources.placement not in (None, "replicated")
        answer = session.call("attempt", Attempt(equipped, needs, workers, each, spread, wait))
        if not isinstance(answer, Fault):
            return pickle.loads(answer)
        if answer.unplaced and workers == fewest:
            raise GraphmillError(
                f"{_sentence(faults[0].cause) + ' ' if faults else ''}The cluster had no room for {workers} "
                f"workers in {wait:g} s. Free or add machines, or lower resources.workers."
            )
        repeats = answer.raised and answer in faults
        faults.append(answer)
        if repeats or sum(not fault.unplaced for fault in faults) > resources.max_restarts:
            raise GraphmillError(f"{_sentence(faults[0].cause)} Attempts that got no further: {len(faults)}.")
        listener({"kind": "note", "text": f"Restarting: {answer.cause}"})


def _equipped(work: Callable[[Team], Any], grant: Grant, resources: Resources, team: Team) -> Any:
    return work(replace(team, gpu=grant.gpu, placement=resources.placement, hot_rows=resources.hot_rows))


def _sentence(text: str) -> str:
    return (text if text.startswith("s3:") else text[0].upper() + text[1:]).rstrip(".") + "."
