"""Fit a line, with a learning rate that warms up."""

import pytorch_warmup
import torch
from einops import rearrange

inputs = rearrange(torch.linspace(-1, 1, 32), "n -> n 1")
model = torch.nn.Linear(1, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
warmup = pytorch_warmup.LinearWarmup(optimizer, warmup_period=5)
for _ in range(100):
    optimizer.zero_grad()
    torch.nn.functional.mse_loss(model(inputs), 3 * inputs).backward()
    optimizer.step()
    with warmup.dampening():
        optimizer.param_groups[0]["lr"] = 0.5
print(f"slope={model.weight.item():.1f} by {torch.__file__}")
