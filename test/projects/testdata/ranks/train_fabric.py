"""Averages the processes' data: 1, 2 and so on. It runs by itself with --nodes, or under `fabric run`."""

import argparse

import lightning as L

parser = argparse.ArgumentParser()
parser.add_argument("--nodes", type=int)
nodes = parser.parse_args().nodes
if nodes:
    fabric = L.Fabric(accelerator="cpu", devices=2, num_nodes=nodes)
    fabric.launch()
else:
    fabric = L.Fabric()
fabric.print(f"weight={fabric.all_reduce(fabric.global_rank + 1.0):.2f} processes={fabric.world_size}")
