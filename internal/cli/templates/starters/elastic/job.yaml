# PyTorch training that changes size as it runs
# While it runs, try `stint scale elastic 3`. Every process then restarts from the checkpoint.
name: elastic
framework: pytorch
nodes: "2:4"            # starts with 2
command: [train.py, --steps, 100]
