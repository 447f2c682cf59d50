"""Integrates 4 / (1 + x²), with each process taking a share of the slices."""

from mpi4py import MPI

SLICES = 100_000

world = MPI.COMM_WORLD
share = sum(4 / (1 + ((i + 0.5) / SLICES) ** 2) for i in range(world.rank, SLICES, world.size))
pi = world.allreduce(share) / SLICES
if world.rank == 0:
    print(f"pi={pi:.6f} processes={world.size}")
