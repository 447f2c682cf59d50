from mpi4py import MPI
from report import finish

world = MPI.COMM_WORLD
finish(world.rank, world.size, world.allreduce(world.rank + 1))
