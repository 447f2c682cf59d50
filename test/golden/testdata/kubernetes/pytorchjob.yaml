# stint run --on claim --kind pytorchjob --queue team-a
id: demo
command: [python, train.py]
framework: pytorch
nodes: 2
resources: {gpus: 4, cpus: 8, memory: 32Gi}
grace: 90s
retries: 2
