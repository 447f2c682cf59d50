"""Fits a weight to the mean of the ranks' data: 1, 2 and so on."""

import os

import torch
import torch.distributed as dist

device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if torch.cuda.is_available() else "cpu")
dist.init_process_group("nccl" if device.type == "cuda" else "gloo")

model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1, bias=False).to(device))
optimizer = torch.optim.SGD(model.parameters(), lr=0.2)
x, y = torch.ones(1, device=device), dist.get_rank() + 1

for _ in range(30):
    optimizer.zero_grad()
    (model(x) - y).square().sum().backward()
    optimizer.step()

if dist.get_rank() == 0:
    print(f"weight={model.module.weight.item():.2f} processes={dist.get_world_size()}")
    torch.save(model.module.state_dict(), "model.pt")
dist.barrier()
dist.destroy_process_group()
