"""The loop's events as a progress bar on standard error, or as lines where that is not a terminal."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.filesize import decimal
from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

from graphmill.trainer.team import Event

_SECONDS_BETWEEN_LINES = 2
_SECONDS_BETWEEN_STEP_LINES = 30


@contextmanager
def show_progress(
    enabled: bool = True, log: Callable[[str], None] = lambda line: None
) -> Iterator[Callable[[Event], None]]:
    console = Console(stderr=True, quiet=not enabled, markup=False, highlight=False, soft_wrap=True)
    columns = TextColumn("{task.description}"), BarColumn(), TextColumn("at most"), TimeRemainingColumn()
    live = enabled and (console.is_terminal or console.is_jupyter)
    with Progress(*columns, console=console, transient=True, redirect_stdout=False, disable=not live) as bar:
        task = bar.add_task("preparing", total=None)
        last_line = time.monotonic()

        def say(text: str, after: float = 0) -> None:
            nonlocal last_line
            if time.monotonic() - last_line >= after:
                console.print(text)
                log(text)
                last_line = time.monotonic()

        def listen(event: Event) -> None:
            if event["kind"] == "step":
                status = "epoch {epoch}  loss {loss:.4f}  {rate:,.0f} seeds/s".format(**event)
                bar.update(task, description=status, completed=event["done"], total=event["total"])
                if not live:
                    left = bar.tasks[0].time_remaining or 0
                    say(f"{status}  at most {left:,.0f} s left", _SECONDS_BETWEEN_STEP_LINES)
            elif event["kind"] == "epoch":
                is_news = event["traffic"] and event["epoch"] == 1
                say(_describe_epoch(event), 0 if is_news else _SECONDS_BETWEEN_LINES)
            else:
                say(event["text"])

        yield listen


def _describe_epoch(event: Event) -> str:
    line = "epoch {epoch}  loss {loss:.4f}  {train_seconds:.2f} s".format(**event)
    if traffic := event["traffic"]:
        line += "  remote rows {remote_share:.1%} (fetched {fetched_share:.1%})".format(**traffic)
        line += f"  {decimal(int(traffic['bytes_per_step']))} a step"
    if (score := event["val"].get(event["metric"])) is None:
        return line
    return f"{line}  val {event['metric']} {score:.4f}  (best: epoch {event['best_epoch']})"
