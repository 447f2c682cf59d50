# Horovod training on two nodes
# It needs Horovod and PyTorch, and no sshd.
name: horovod
framework: horovod      # starts the command on every node through horovodrun
nodes: 2                # MIN:MAX is elastic, which needs hvd.elastic and a Horovod built with Gloo
command: [train.py]
# resources: {gpus: 8}  # for each node, with one process for each GPU
