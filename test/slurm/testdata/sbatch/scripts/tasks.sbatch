#!/bin/bash
#SBATCH --nodes=1
#SBATCH --tasks-per-node=3
#SBATCH --output=tasks.out

scontrol show hostnames "$SLURM_JOB_NODELIST" | wc -l
srun --label printenv SLURM_PROCID SLURM_LOCALID SLURM_NTASKS | sort -s -k1,1
srun --output=task-%t.txt printenv SLURM_NTASKS_PER_NODE
srun sh -c "exit \$SLURM_PROCID" 2>/dev/null
echo "srun gave $?"
