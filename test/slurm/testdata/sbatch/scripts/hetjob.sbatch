#!/bin/bash
#SBATCH --ntasks=1 --nodelist=n1 --output=het.out
#SBATCH hetjob
#SBATCH --ntasks=2 --cpus-per-task=2 --nodelist=n2

echo "$SLURM_HET_SIZE components"
srun --het-group=0 printenv SLURMD_NODENAME
srun --het-group=1 printenv SLURMD_NODENAME
