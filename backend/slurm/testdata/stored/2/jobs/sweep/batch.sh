#!/bin/bash
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=1
#SBATCH --job-name=echo
#SBATCH --comment=stint:sweep
#SBATCH --output=jobs/sweep/slurm-%a.log
#SBATCH --array=0-1
#SBATCH --open-mode=append
#SBATCH --export=ALL
#SBATCH --requeue
#SBATCH --signal=B:USR1@45

# The command and its environment are in the plan. A login shell brings the site's modules.
agent=$1 plan=$PWD/jobs/sweep/plan.json
exec bash -lc 'PATH=$PATH:$0 exec "$@"' "$PATH" \
  "$agent" slurm-batch --plan "$plan" -- \
  srun --ntasks=1 --export=ALL --mpi=none --cpu-bind=none --kill-on-bad-exit=0 --wait=0 --whole \
  "$agent" run --plan "$plan"
