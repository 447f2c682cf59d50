# stint run --on mpi-v1 --kind mpijob --framework horovod --nodes 2:4
id: demo
command: [python, train.py]
