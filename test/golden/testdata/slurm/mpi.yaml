# stint run --on slurm --framework mpi --nodes 2 --procs-per-node 4
id: demo
command: [python, train.py]
