# A container image, with this folder's code inside it
name: container
# On this machine it runs under Docker or Podman. The image needs nothing from stint.
image: docker.io/library/python:3.12-slim
# Leave the command out to run the image's own.
command: [train.py]
# deps: requirements.txt    # installed on top of the image's packages
# resources: {gpus: 1}
