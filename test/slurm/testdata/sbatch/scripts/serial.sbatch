#!/bin/bash
#SBATCH --job-name=serial_test    # a name for squeue
#SBATCH --ntasks=1                # one task
#SBATCH --mem=100mb
#SBATCH --time=00:01:00
##SBATCH --nodes=2
# SBATCH --gres=gpu:2

cd "$SLURM_SUBMIT_DIR" || exit
#SBATCH --nodes=2
echo "$SLURM_JOB_NAME has $SLURM_JOB_NUM_NODES node, $SLURM_NTASKS task and $SLURM_MEM_PER_NODE MB"
echo "to standard error" >&2
echo "arguments: $*; from the shell: $FROM_SHELL"
wc -l <params.txt >"count-$SLURM_JOB_ID.txt"
