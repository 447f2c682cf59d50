"""Keeps PyTorch's data loader workers alive through a SIGTERM that was sent to every process of the job.

A loader takes the death of a worker for an error, which ends the script before it has saved.
A Python handler cannot tell who sent a signal, so the loader's own way to end a worker moves to another signal.
This must work in Python 3.6.
"""

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType

# What the loader and each of its workers import, however the workers are started.
SIGNAL_HANDLING = "torch.utils.data._utils.signal_handling"
# A real-time signal, far from both ends of the range, which are the ones that libraries take.
END_WORKER = 51


def catches_end_worker(pid: int) -> bool:
    try:
        with open(f"/proc/{pid}/status", "rb") as status:
            masks = [int(line.split()[1], 16) for line in status if line.startswith(b"SigCgt:")]
    except OSError:
        return False
    return any(mask >> (END_WORKER - 1) & 1 for mask in masks)


def outlive_sigterm() -> None:
    """Runs in a worker, once PyTorch has set its handler, which ends the worker quietly if the signal is the loader's."""
    import ctypes
    import signal

    libc = ctypes.CDLL(None)
    action = ctypes.create_string_buffer(256)  # larger than any struct sigaction
    if libc.sigaction(signal.SIGTERM, None, action) != 0 or libc.sigaction(END_WORKER, action, None) != 0:
        return
    loader = os.getppid()

    def on_sigterm(number: int, frame: object) -> None:
        if os.getppid() != loader:
            os._exit(0)

    # For protect_sigterm_handler.py: the signal to an orphan may come soon after the first.
    vars(on_sigterm)["heeds_repeats"] = True
    # Unlike an ignored or a blocked signal, a handler does not pass to the programs that a worker starts.
    signal.signal(signal.SIGTERM, on_sigterm)
    signal.siginterrupt(signal.SIGTERM, False)


def adapt(signal_handling: ModuleType) -> None:
    from multiprocessing.popen_fork import Popen

    set_handlers = getattr(signal_handling, "_set_worker_signal_handlers", None)
    if set_handlers is None or not os.path.exists("/proc/self/status"):
        return
    terminate = Popen.terminate

    def set_worker_signal_handlers() -> None:
        set_handlers()
        outlive_sigterm()

    def terminate_even_a_worker(process: Popen) -> None:
        terminate(process)
        if process.returncode is None and catches_end_worker(process.pid):
            try:
                os.kill(process.pid, END_WORKER)
            except ProcessLookupError:
                pass

    vars(signal_handling)["_set_worker_signal_handlers"] = set_worker_signal_handlers
    Popen.terminate = terminate_even_a_worker  # type: ignore[method-assign,assignment]


class Finder:
    """Adapts the module as it is imported, so that a Python that never imports PyTorch pays nothing."""

    def find_spec(self, name: str, path: "list[str] | None" = None, target: object = None) -> "ModuleSpec | None":
        if name != SIGNAL_HANDLING:
            return None
        spec = PathFinder.find_spec(name, path)
        if spec is None or not isinstance(spec.loader, SourceFileLoader):
            return None  # other loaders may serve many modules
        execute = spec.loader.exec_module

        def exec_module(module: ModuleType) -> None:
            execute(module)
            adapt(module)

        spec.loader.exec_module = exec_module  # type: ignore[method-assign]
        return spec


sys.meta_path.insert(0, Finder())  # type: ignore[arg-type]
