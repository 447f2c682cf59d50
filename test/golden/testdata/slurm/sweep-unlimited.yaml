# stint run --on slurm --sweep lr=1e-3,1e-4 --framework tensorflow --role worker=2 --role ps=1
id: demo
command: [python, train.py, --lr, "{{lr}}"]
