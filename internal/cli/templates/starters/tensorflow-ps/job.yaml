# TensorFlow with a coordinator, workers and a parameter server
# The job ends when main does; the others are then stopped.
name: tensorflow-ps
framework: tensorflow
command: [train.py]
roles:
  - {name: main}              # "chief" in TF_CONFIG
  - {name: worker, count: 2}  # a role can have its own resources, env, image and command
  - {name: ps}
