# One function of a Python file
name: function
python:
  function: train.py:fit
# `--key value` becomes a keyword argument, of the type that the function declares.
command: [--lr, 0.1, --steps, 50]
