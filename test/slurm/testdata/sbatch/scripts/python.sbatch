#!/usr/bin/env python3
#SBATCH --part=short
#SBATCH --comment="for the lab's \"big\" paper"
#SBATCH --chdir=scripts --input=../params.txt --output=../python.out
#SBATCH --export=ALL,SEED=7

import os
import sys

print(os.path.basename(os.getcwd()), os.environ["SEED"], os.environ["SLURM_JOB_PARTITION"], len(sys.stdin.readlines()))
