# stint run --on slurm --cpus 1.5 --disk 100Gi --gpus 1
id: demo
command: [python, train.py]
slurm: {account: lab, qos: long, constraint: "a100&ib", reservation: demo, time: 2d, options: [--exclusive, --gres=nvme:1]}
