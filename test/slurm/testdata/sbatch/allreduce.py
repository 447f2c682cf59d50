import os

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
total = torch.tensor([dist.get_rank() + 1])
dist.all_reduce(total)
nodes = [None] * dist.get_world_size()
dist.all_gather_object(nodes, os.environ["SLURMD_NODENAME"])
if dist.get_rank() == 0:
    print("sum", total.item(), "on", sorted(nodes))
    torch.save(total, "total.pt")
dist.destroy_process_group()
