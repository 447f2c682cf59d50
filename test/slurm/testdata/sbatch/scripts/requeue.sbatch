#!/bin/bash
#SBATCH --time=2
#SBATCH --signal=B:TERM@110
#SBATCH --open-mode=append
#SBATCH --error=/dev/null

if [ -f checkpoint ]; then
  echo "restart $SLURM_RESTART_COUNT goes on from $(cat checkpoint)"
  exit
fi
save_and_requeue() {
  trap '' TERM
  echo "step 40" >checkpoint
  scontrol requeue "$SLURM_JOB_ID"
  exit 0
}
trap save_and_requeue TERM
echo "training"
sleep 300 &
wait
