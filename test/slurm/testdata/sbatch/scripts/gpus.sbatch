#!/bin/bash
#SBATCH --nodes=2
#SBATCH --gres=gpu:2
#SBATCH --ntasks-per-node=2

echo "the script runs once, on node $SLURM_NODEID of $SLURM_NNODES, with $SLURM_GPUS_ON_NODE GPUs"
srun sh -c "echo \$SLURM_PROCID \$SLURMD_NODENAME \$CUDA_VISIBLE_DEVICES" | sort
srun --gpus-per-task=1 sh -c "echo \$SLURM_PROCID \$CUDA_VISIBLE_DEVICES" | sort
