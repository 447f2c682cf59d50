# A conda environment made from a file
name: conda
# Made on first use and kept for later jobs. This can also be an environment's name or prefix.
conda: environment.yml
command: [train.py]
