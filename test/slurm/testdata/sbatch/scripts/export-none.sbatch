#!/bin/bash
#SBATCH --export=NONE
#SBATCH --constraint="isn1|isn2" --exclude=n1

echo "on $SLURMD_NODENAME with ${FROM_SHELL:-nothing from the shell}, and $SLURM_EXPORT_ENV for srun"
