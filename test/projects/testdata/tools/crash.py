"""A Lightning callback that a test adds to a project from the command line."""

import lightning as L


class Crash(L.Callback):
    """Fails a run that did not resume, at the start of an epoch."""

    def __init__(self, epoch: int) -> None:
        self.epoch = epoch

    def on_train_epoch_start(self, trainer: L.Trainer, pl_module: L.LightningModule) -> None:
        if trainer.current_epoch == self.epoch and trainer.ckpt_path is None:
            raise RuntimeError("the test asked for a failure here")
