# stint run --on slurm
id: demo
command: [python, train.py]
framework: tensorflow
roles: {worker: {count: 2, resources: {gpus: 1, memory: 8Gi}}, ps: {count: 1, resources: {cpus: 4}}}
