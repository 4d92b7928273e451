"""Ending a command on SIGTERM or Ctrl-C, with its clean-up, whatever code the signal lands in.

A handler's exception is raised wherever the program happens to be. A callback from C or a destructor drops
it, and Numba's compiler or DuckDB turns it into another error. So the signal is remembered too.
"""

import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

_SECONDS_BETWEEN_REMINDERS = 0.1
_received: list[signal.Signals] = []


class Signalled(SystemExit):
    def __str__(self) -> str:
        return f"It received {signal.Signals(self.args[0] - 128).name}."


@contextmanager
def exit_on_signals() -> Iterator[None]:
    """For a program's main thread."""
    with ExitStack() as stack:

        def handle(number: signal.Signals, handler: Any) -> None:
            stack.callback(signal.signal, number, signal.signal(number, handler))

        def receive(number: int, frame: object) -> None:
            _received.append(signal.Signals(number))
            handle(signal.SIGALRM, remind)
            stack.callback(signal.setitimer, signal.ITIMER_REAL, 0)
            signal.setitimer(signal.ITIMER_REAL, _SECONDS_BETWEEN_REMINDERS, _SECONDS_BETWEEN_REMINDERS)
            raise_if_signalled()

        def remind(number: int, frame: object) -> None:
            if sys.exception() is None:  # or this is clean-up, which must finish
                raise_if_signalled()

        def report_dropped(dropped: Any, report: Any = sys.unraisablehook) -> None:
            if not isinstance(dropped.exc_value, Signalled):
                report(dropped)

        stack.callback(setattr, sys, "unraisablehook", sys.unraisablehook)
        sys.unraisablehook = report_dropped
        stack.callback(_received.clear)
        for number in (signal.SIGTERM, signal.SIGINT):
            if signal.getsignal(number) != signal.SIG_IGN:  # as Ctrl-C is, by a job in the background
                handle(number, receive)
        with signal_first():
            yield


@contextmanager
def signal_first() -> Iterator[None]:
    """If a signal has come, leave the block by it, and not by what it caused."""
    try:
        yield
    finally:
        raise_if_signalled()


def raise_if_signalled() -> None:
    if _received:
        raise Signalled(128 + _received[0])
