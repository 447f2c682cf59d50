# stint run --on slurm
id: demo
command: [python, train.py]
