"""How each workload ends: rank 0 shows its arguments and saves the sum, and the last rank may fail."""

import json
import os
import sys
import time
from pathlib import Path


def finish(rank: int, size: int, total: float) -> None:
    if "FAIL" in os.environ:
        if rank == size - 1:
            print("the last rank gives up", flush=True)
            os._exit(int(os.environ["FAIL"]))
        time.sleep(600)
    if rank == 0:
        print(f"arguments={json.dumps(sys.argv[1:], separators=(',', ':'))}", flush=True)
        Path("sum.txt").write_text(f"{total:g}")
    print(f"rank={rank} size={size} sum={total:g}", flush=True)
