"""Fits a weight to the mean of the ranks' data: 1, 2 and so on."""

import deepspeed
import torch

model = torch.nn.Linear(1, 1, bias=False)
optimizer = torch.optim.SGD(model.parameters(), lr=0.2)
engine, *_ = deepspeed.initialize(model=model, optimizer=optimizer, config="ds_config.json")
x, y = torch.ones(1, device=engine.device), engine.global_rank + 1

for _step in range(30):
    engine.backward((engine(x) - y).square().sum())
    engine.step()

if engine.global_rank == 0:
    print(f"weight={model.weight.item():.2f} processes={engine.world_size}")
torch.distributed.barrier()
torch.distributed.destroy_process_group()
