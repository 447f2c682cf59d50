# stint run --on claim --kind spark
id: demo
command: [train.py, --rows, "10"]
framework: spark
nodes: 3
resources: {cpus: 2, memory: 4Gi}
