#!/bin/sh
#SBATCH -a 7,20-21

echo "$SLURM_JOB_NAME runs seed $SLURM_ARRAY_TASK_ID"
