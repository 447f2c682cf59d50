# stint run --on slurm --gpu-type a100
id: demo
command: [python, train.py]
framework: pytorch
nodes: 2
resources: {gpus: 4, cpus: 8, memory: 32Gi}
