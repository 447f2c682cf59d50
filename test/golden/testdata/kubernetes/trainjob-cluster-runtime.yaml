# stint run --on claim --kind trainjob --queue team-a
id: demo
command: [python, train.py]
framework: pytorch
nodes: 2
resources: {gpus: 4, cpus: 8, memory: 32Gi}
timeout: 2h
grace: 90s
retries: 3
startTimeout: 20m
kubernetes: {trainJob: {runtime: torch-distributed}, nodeSelector: {zone: a}}
