"""Averages the processes' data: 1, 2 and so on."""

import os

import torch
from accelerate import Accelerator

accelerator = Accelerator()
weight = accelerator.gather(torch.tensor([accelerator.process_index + 1.0], device=accelerator.device)).mean()
accelerator.print(f"weight={weight:.2f} processes={accelerator.num_processes} port={os.environ.get('MASTER_PORT')}")
accelerator.end_training()
