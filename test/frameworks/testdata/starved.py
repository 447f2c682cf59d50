"""Rank 1 dies as the kernel's OOM killer would end it, or with the given code, while the others wait for it."""

import os
import signal
import sys

import torch.distributed as dist

dist.init_process_group("gloo")
dist.barrier()
if dist.get_rank() == 1:
    print("allocating the last batch")
    if len(sys.argv) > 1:
        os._exit(int(sys.argv[1]))
    os.kill(os.getpid(), signal.SIGKILL)
dist.barrier()
