# DeepSpeed training on two nodes
# It needs DeepSpeed and PyTorch, and neither sshd nor pdsh.
name: deepspeed
framework: deepspeed
nodes: 2
command: [train.py]
# resources: {gpus: 8}  # for each node, with one process for each GPU
