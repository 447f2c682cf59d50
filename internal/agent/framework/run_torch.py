"""Runs torchrun, without the report that it prints over a failed worker's last lines."""

import gc
import importlib.util
import os
import socket
import sys
import time


def keep_node_order() -> None:
    """Ranks an elastic job's nodes as stint does, so that rank 0 stays with the checkpoints and results.

    torchrun sorts nodes by address, and has no setting for it. A version that lacks these names keeps its own order.
    """
    import dataclasses

    from torch.distributed.elastic.rendezvous import dynamic_rendezvous

    node = getattr(dynamic_rendezvous, "_NodeDesc", None)
    generator = getattr(dynamic_rendezvous, "_NodeDescGenerator", None)
    if node is None or generator is None or "local_id" not in getattr(node, "__dataclass_fields__", {}):
        return
    generate, rank = generator.generate, int(os.environ["STINT_RANK"])
    generator.generate = lambda *args, **kwargs: dataclasses.replace(generate(*args, **kwargs), local_id=rank)
    node.__lt__ = lambda a, b: (a.local_id, a.pid) < (b.local_id, b.pid)


def await_first_node() -> None:
    """Gives the first node a moment to listen. torchrun waits too, but in pauses that start at half a second.

    Any other trouble is left for torchrun to retry or report.
    """
    host, port = os.environ.get("PET_MASTER_ADDR"), os.environ.get("PET_MASTER_PORT", "")
    if not host or not port.isdigit() or os.environ.get("PET_NODE_RANK", "0") == "0":
        return
    deadline = time.monotonic() + 3
    while time.monotonic() < deadline:
        try:
            socket.create_connection((host, int(port)), timeout=1).close()
            return
        except ConnectionRefusedError:
            time.sleep(0.02)
        except OSError:
            return


def main() -> int:
    if importlib.util.find_spec("torch") is None:
        if os.environ["PET_NPROC_PER_NODE"] == "1" and ":" not in os.environ["PET_NNODES"]:
            os.execv(sys.argv[1], sys.argv[1:])  # One process needs only the plain variables.
        print(f"stint: this job needs torchrun, and {sys.executable} has no PyTorch", file=sys.stderr)
        return 127

    # What the import makes is never garbage, and searching it takes a quarter of torchrun's start and exit.
    gc.disable()
    from torch.distributed import run
    from torch.distributed.elastic.multiprocessing.api import SignalException
    from torch.distributed.elastic.multiprocessing.errors import ChildFailedError

    gc.freeze()
    gc.enable()

    if ":" in os.environ["PET_NNODES"]:
        keep_node_order()
    else:
        await_first_node()
    try:
        run.run(run.parse_args(["--no_python", *sys.argv[1:]]))
    except ChildFailedError:
        return 1
    except SignalException as stop:
        return 128 + int(stop.sigval)
    return 0


if __name__ == "__main__":
    sys.exit(main())
