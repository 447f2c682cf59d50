"""Fits a weight to the mean of the ranks' data: 1, 2 and so on."""

import horovod.torch as hvd
import torch

hvd.init()
device = torch.device(f"cuda:{hvd.local_rank()}" if torch.cuda.is_available() else "cpu")

model = torch.nn.Linear(1, 1, bias=False).to(device)
hvd.broadcast_parameters(model.state_dict(), root_rank=0)
optimizer = hvd.DistributedOptimizer(torch.optim.SGD(model.parameters(), lr=0.2), model.named_parameters())
x, y = torch.ones(1, device=device), hvd.rank() + 1

for _ in range(30):
    optimizer.zero_grad()
    (model(x) - y).square().sum().backward()
    optimizer.step()

if hvd.rank() == 0:
    print(f"weight={model.weight.item():.2f} processes={hvd.size()}")
