#!/bin/bash
#SBATCH --nodes=2             # Trainer(num_nodes=2)
#SBATCH --ntasks-per-node=1   # Trainer(devices=1)
#SBATCH --signal=SIGUSR1@90
#SBATCH --time=0-02:00:00
#SBATCH --error=/dev/null

export PATH=$LIGHTNING/bin:$PATH MASTER_ADDR=$(hostname --ip-address | cut -d" " -f1)
srun python3 fit.py
