"""Runs torchrun, without the report that it prints over a failed worker's last lines."""

import importlib.util
import os
import sys


def main() -> int:
    if importlib.util.find_spec("torch") is None:
        if os.environ["PET_NPROC_PER_NODE"] == "1" and ":" not in os.environ["PET_NNODES"]:
            os.execv(sys.argv[1], sys.argv[1:])  # One process needs only the plain variables.
        print(f"stint: this job needs torchrun, and {sys.executable} has no PyTorch", file=sys.stderr)
        return 127

    from torch.distributed import run
    from torch.distributed.elastic.multiprocessing.api import SignalException
    from torch.distributed.elastic.multiprocessing.errors import ChildFailedError

    try:
        run.run(run.parse_args(["--no_python", *sys.argv[1:]]))
    except ChildFailedError:
        return 1
    except SignalException as stop:
        return 128 + int(stop.sigval)
    return 0


if __name__ == "__main__":
    sys.exit(main())
