"""Prints what a process of a framework was given."""

import json
import os
import sys

if "OMPI_COMM_WORLD_RANK" in os.environ or "PMI_RANK" in os.environ:
    from mpi4py import MPI

    rank = MPI.COMM_WORLD.rank
else:
    rank = int(os.environ["RANK"])
with open(f"from-{rank}", "w") as file:
    file.write(os.environ["STINT_RANK"])
secret = len(os.environ.get("TOKEN", ""))
sys.stdout.write(f"rank={rank} node={os.environ['STINT_RANK']} secret={secret} args={json.dumps(sys.argv[1:])}\n")
