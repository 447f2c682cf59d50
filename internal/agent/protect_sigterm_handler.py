"""Lets a script's SIGTERM handler save when Slurm signals every process of the job.

Slurm sends the signal twice, milliseconds apart. Python would call the handler again in the middle of its own save, and
the two calls would write over each other's file. The signal also ends the tee in `python train.py | tee log`, after which
the script would die of the first line that it prints.

This runs as each Python of the job starts, so it imports nothing slow. It must work in Python 3.6.
"""

import _signal
import os
from select import POLLERR, poll
from time import monotonic, sleep

# A later signal is someone's own, and no repeat.
REPEAT_SECONDS = 2.0
# How long the reader of a pipe may take to get the same signal and exit.
READER_EXIT_SECONDS = 0.5

set_handler, get_handler = _signal.signal, _signal.getsignal


def discard_unread_output() -> None:
    """Sends standard output and error to /dev/null if they are pipes that nothing reads any more."""
    sleep(READER_EXIT_SECONDS)
    outputs = poll()
    outputs.register(1, POLLERR)
    outputs.register(2, POLLERR)
    for output, events in outputs.poll(0):
        if events & POLLERR:
            with open(os.devnull, "wb") as nowhere:
                os.dup2(nowhere.fileno(), output)


class Once:
    def __init__(self, handler: object) -> None:
        self.handler = handler
        self.last_call = (0, 0.0)

    def __call__(self, number: int, frame: object) -> None:
        pid, then = self.last_call
        if pid != os.getpid() or monotonic() - then > REPEAT_SECONDS:
            self.last_call = (os.getpid(), monotonic())
            discard_unread_output()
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
