# stint run --on claim --kind mpijob
id: demo
command: [python, train.py]
framework: mpi
nodes: 2
resources: {gpus: 2}
