# JAX on two nodes
# It needs JAX: in your environment, or from `conda:` or `image:`.
name: jax
framework: jax          # one process a node, which uses all of the node's GPUs
nodes: 2
command: [train.py]
# resources: {gpus: 8}
