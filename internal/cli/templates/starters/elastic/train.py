"""Fits y = 3x, and goes on from its checkpoint whenever the number of nodes changes."""

import argparse
import os
import time
from pathlib import Path

import torch
import torch.distributed as dist

parser = argparse.ArgumentParser()
parser.add_argument("--steps", type=int, default=100)
args = parser.parse_args()

device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if torch.cuda.is_available() else "cpu")
dist.init_process_group("nccl" if device.type == "cuda" else "gloo")

# Nodes need not share a disk, and any of them may be rank 0 next. So each keeps
# a checkpoint, and all go on from the newest.
checkpoint = Path(os.environ["STINT_CHECKPOINT_DIR"], f"node-{os.environ['STINT_RANK']}.pt")
own = torch.load(checkpoint, map_location="cpu") if checkpoint.exists() else {"step": 0}
states = [own] * dist.get_world_size()
dist.all_gather_object(states, own)
state = max(states, key=lambda s: s["step"])

model = torch.nn.Linear(1, 1, bias=False).to(device)
if state["step"]:
    model.load_state_dict(state["model"])
parallel = torch.nn.parallel.DistributedDataParallel(model)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

for step in range(state["step"] + 1, args.steps + 1):
    optimizer.zero_grad()
    loss = (parallel(torch.ones(1, device=device)) - 3).square().sum()
    loss.backward()
    optimizer.step()
    if os.environ["LOCAL_RANK"] == "0":
        torch.save({"step": step, "model": model.state_dict()}, checkpoint.with_suffix(".new"))
        checkpoint.with_suffix(".new").replace(checkpoint)
    if dist.get_rank() == 0:
        print(f"step={step} loss={loss.item():.6f} processes={dist.get_world_size()}")
    time.sleep(0.2)  # Stands in for real work.

if dist.get_rank() == 0:
    print(f"weight={model.weight.item():.2f}")
dist.barrier()
dist.destroy_process_group()
