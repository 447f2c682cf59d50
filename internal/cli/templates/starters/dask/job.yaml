# A Dask project: a cluster of two nodes, with its environment and Dockerfile
name: dask
framework: dask         # a scheduler on the first node, a worker on each, then the command
nodes: 2
command: [main.py]

# The packages come from your environment, or from one of these:
# conda: environment.yml
# image: registry.example.org/me/dask-job:1    # docker build -t registry.example.org/me/dask-job:1 .

# procsPerNode: 4       # worker processes on each node, which share its cpus and memory
# resources: {cpus: 8, memory: 32Gi}
