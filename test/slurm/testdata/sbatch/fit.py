import torch
from lightning.fabric import Fabric

fabric = Fabric(accelerator="cpu", strategy="ddp", devices=1, num_nodes=2)
fabric.launch()
total = fabric.all_reduce(torch.tensor(fabric.global_rank + 1), reduce_op="sum")
fabric.print(type(fabric.strategy.cluster_environment).__name__, "sum", total.item(), "of", fabric.world_size)
