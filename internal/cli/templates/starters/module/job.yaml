# A Python module, run as `python -m` would run it
name: module
python:
  module: trainer.main
  path: [src]       # folders to import from
# With a module, the command is its arguments.
command: [--steps, 50]
