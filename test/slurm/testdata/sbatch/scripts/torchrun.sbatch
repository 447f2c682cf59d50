#!/bin/bash
#SBATCH --job-name=ddp
#SBATCH --nodes=2
#SBATCH --ntasks=2
#SBATCH --cpus-per-task=2
#SBATCH --error=/dev/null

head_node=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
head_ip=$(srun --nodes=1 --ntasks=1 -w "$head_node" hostname --ip-address | cut -d" " -f1)
export PATH=$PYTORCH/bin:$PATH

# Either node may get rank 0, so each must give its own address.
export RENDEZVOUS=$head_ip:$((10000 + SLURM_JOB_ID % 5000))
srun bash -c 'torchrun \
  --nnodes "$SLURM_NNODES" --nproc_per_node 1 \
  --rdzv_id "$SLURM_JOB_ID" --rdzv_backend c10d --rdzv_endpoint "$RENDEZVOUS" \
  --local-addr "$(hostname --ip-address | cut -d" " -f1)" \
  allreduce.py'
