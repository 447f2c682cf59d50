# TensorFlow synchronous training on two workers
# It needs TensorFlow: in your environment, or from `conda:` or `image:`.
name: tensorflow
framework: tensorflow   # sets TF_CONFIG
nodes: 2
command: [train.py]
# resources: {gpus: 8}  # for each node
