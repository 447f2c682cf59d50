# PyTorch data-parallel training on two nodes
# It needs PyTorch: in your environment, or from `conda:` or `image:`.
name: pytorch
framework: pytorch      # starts the script with torchrun on every node
nodes: 2
command: [train.py]
# resources: {gpus: 8}  # for each node, with one process for each GPU
