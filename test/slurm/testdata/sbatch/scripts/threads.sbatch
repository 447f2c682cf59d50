#!/bin/bash -l
#SBATCH -J "two threads" -N1 -n 1
#SBATCH -c 2 --mem-per-cpu 50M
#SBATCH -t 0-00:05
#SBATCH -o logs/%x-%j.out
#SBATCH -e logs/%x-%j.err

export OMP_NUM_THREADS=$SLURM_CPUS_PER_TASK
echo "$OMP_NUM_THREADS threads with $SLURM_MEM_PER_CPU MB each"
srun printenv OMP_NUM_THREADS
echo "a warning" >&2
exit 3
