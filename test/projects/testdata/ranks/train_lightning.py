"""Fits a weight to the mean of the processes' data: 1, 2 and so on."""

import argparse

import lightning as L
import torch


class Mean(L.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(1))

    def training_step(self, _: torch.Tensor) -> torch.Tensor:
        return (self.weight - self.global_rank - 1).square().sum()

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), lr=0.5)


parser = argparse.ArgumentParser()
parser.add_argument("--nodes", type=int, default=1)
trainer = L.Trainer(accelerator="cpu", devices=2, num_nodes=parser.parse_args().nodes, max_steps=2, enable_progress_bar=False)
model = Mean()
trainer.fit(model, torch.utils.data.DataLoader(range(8)))
if trainer.is_global_zero:
    print(f"weight={model.weight.item():.2f} processes={trainer.world_size}")
