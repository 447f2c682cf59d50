#!/bin/bash
#SBATCH -N 2
#SBATCH --ntasks-per-node 2
#SBATCH --error=/dev/null

export PATH=$OPENMPI/bin:$PATH OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
# The ranks must be a real MPI program. Open MPI 5.0's mpirun can hang when they exit while it is still starting them.
mpirun --bind-to none python ranks.py
