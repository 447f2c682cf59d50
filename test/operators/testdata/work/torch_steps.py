"""Reduces over all ranks until rank 0 finds the file "enough"."""

import time
from pathlib import Path

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
print(f"size={dist.get_world_size()}", flush=True)
enough = torch.zeros(1)
while not enough.item():
    time.sleep(0.5)
    enough[0] = Path("enough").exists()
    dist.all_reduce(enough)
dist.destroy_process_group()
