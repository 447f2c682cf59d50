#!/bin/bash
#SBATCH -N 2
#SBATCH --ntasks-per-node 2
#SBATCH --error=/dev/null

export PATH=$OPENMPI/bin:$PATH OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
mpirun --bind-to none sh -c "echo rank \$OMPI_COMM_WORLD_RANK of \$OMPI_COMM_WORLD_SIZE on \$SLURMD_NODENAME" | sort
