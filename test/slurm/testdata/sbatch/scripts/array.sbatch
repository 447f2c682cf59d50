#!/bin/bash
#SBATCH --array=1-5:2%2
#SBATCH --output=logs/array_%A_%3a.out
#SBATCH --mail-type=BEGIN
#SBATCH --mail-type=END

rate=$(sed -n "${SLURM_ARRAY_TASK_ID}p" params.txt)
echo "task $SLURM_ARRAY_TASK_ID of $SLURM_ARRAY_TASK_COUNT ($SLURM_ARRAY_TASK_MIN to $SLURM_ARRAY_TASK_MAX by $SLURM_ARRAY_TASK_STEP) has the rate $rate"
srun printenv SLURM_ARRAY_TASK_ID
