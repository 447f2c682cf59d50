"""Trains a classifier on data/points.csv, going on from the newest checkpoint under outputs/ if there is one."""

from pathlib import Path

import hydra
import lightning as L
import numpy as np
import torch
from omegaconf import DictConfig
from torch import nn
from torch.utils.data import DataLoader, TensorDataset, random_split


class Points(L.LightningDataModule):
    def __init__(self, data_dir: str) -> None:
        super().__init__()
        self.source = Path(data_dir) / "points.csv"
        self.cache = Path(data_dir) / "cache" / "points.pt"

    def prepare_data(self) -> None:
        if not self.cache.exists():
            print(f"Building {self.cache}")
            self.cache.parent.mkdir(exist_ok=True)
            torch.save(torch.from_numpy(np.loadtxt(self.source, delimiter=",", dtype=np.float32)), self.cache)

    def setup(self, stage: str) -> None:
        rows = torch.load(self.cache)
        points = TensorDataset(rows[:, :2], rows[:, 2].long())
        self.train_set, self.val_set = random_split(points, [0.8, 0.2], torch.Generator().manual_seed(42))

    def train_dataloader(self) -> DataLoader:
        return DataLoader(self.train_set, batch_size=32, shuffle=True)

    def val_dataloader(self) -> DataLoader:
        return DataLoader(self.val_set, batch_size=32)


class Classifier(L.LightningModule):
    def __init__(self, lr: float) -> None:
        super().__init__()
        self.save_hyperparameters()
        self.layers = nn.Sequential(nn.Linear(2, 32), nn.ReLU(), nn.Linear(32, 2))

    def training_step(self, batch: list[torch.Tensor]) -> torch.Tensor:
        x, y = batch
        loss = nn.functional.cross_entropy(self.layers(x), y)
        self.log("train_loss", loss, prog_bar=True)
        return loss

    def validation_step(self, batch: list[torch.Tensor]) -> None:
        x, y = batch
        logits = self.layers(x)
        self.log("val_loss", nn.functional.cross_entropy(logits, y), prog_bar=True)
        self.log("val_acc", (logits.argmax(dim=1) == y).float().mean(), prog_bar=True)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), lr=self.hparams.lr)


@hydra.main(version_base=None, config_path="conf", config_name="config")
def main(cfg: DictConfig) -> None:
    L.seed_everything(cfg.seed)
    callbacks = [hydra.utils.instantiate(callback) for callback in cfg.callbacks.values()]
    trainer = hydra.utils.instantiate(cfg.trainer, callbacks=callbacks, _convert_="all")
    saved = Path("outputs").glob("*/*/checkpoints/last.ckpt")
    newest = max(saved, key=lambda path: path.stat().st_mtime, default=None)
    trainer.fit(Classifier(cfg.lr), datamodule=Points(cfg.data_dir), ckpt_path=newest)


if __name__ == "__main__":
    main()
