import torch
import torch.distributed as dist
from report import finish

dist.init_process_group("gloo")
total = torch.tensor(dist.get_rank() + 1.0)
dist.all_reduce(total)
finish(dist.get_rank(), dist.get_world_size(), total.item())
dist.destroy_process_group()
