seed: 0
lr: 0.01
data_dir: data

trainer:
  _target_: lightning.Trainer
  max_epochs: 6
  log_every_n_steps: 5
  logger:
    _target_: lightning.pytorch.loggers.CSVLogger
    save_dir: ${hydra:runtime.output_dir}

callbacks:
  checkpoint:
    _target_: lightning.pytorch.callbacks.ModelCheckpoint
    dirpath: ${hydra:runtime.output_dir}/checkpoints
    save_last: true
