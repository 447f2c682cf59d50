# stint run --on slurm --gpus 2 --priority -5
id: demo
command: [sbatch, -N2, --gpus-per-node=a100:8, -J, my net, --array=3-9:3%2, --signal=B:TERM@60, --nice=9, -o, "%x.out", -t, 1-0, train.py, --lr, "0.1"]
