"""Calls a script's handler once for the two SIGTERMs that Slurm sends, milliseconds apart, when it preempts a job.

Python would call the handler again in the middle of its own save, and the two calls would write over each other's file.
It runs as each Python of the job starts, so it imports nothing slow. It must work in Python 3.6.
"""

import _signal
import os
import time

# A later signal is someone's own, and no repeat.
REPEAT_SECONDS = 2.0

set_handler, get_handler = _signal.signal, _signal.getsignal


class Once:
    def __init__(self, handler: object) -> None:
        self.handler = handler
        self.last_call = (0, 0.0)

    def __call__(self, number: int, frame: object) -> None:
        pid, then = self.last_call
        if pid != os.getpid() or time.monotonic() - then > REPEAT_SECONDS:
            self.last_call = (os.getpid(), time.monotonic())
            self.handler(number, frame)  # type: ignore[operator]


def own(handler: object) -> object:
    """The script gets back the very handler that it set."""
    return handler.handler if isinstance(handler, Once) else handler


def signal(number: int, handler: object) -> object:
    if number == _signal.SIGTERM and callable(handler) and not hasattr(handler, "heeds_repeats"):
        handler = Once(handler)
    return own(set_handler(number, handler))


def getsignal(number: int) -> object:
    return own(get_handler(number))


signal.__doc__, getsignal.__doc__ = set_handler.__doc__, get_handler.__doc__
_signal.signal, _signal.getsignal = signal, getsignal
