import os

from mpi4py import MPI

world = MPI.COMM_WORLD
# One rank prints, since mpirun mixes the lines of several.
lines = world.gather(f"rank {world.rank} of {world.size} on {os.environ['SLURMD_NODENAME']}")
if world.rank == 0:
    print("\n".join(lines))
