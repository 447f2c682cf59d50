# A Jupyter notebook with parameters
# The executed copy, train.out.ipynb, comes back even if a cell fails.
name: notebook
notebook:
  path: train.ipynb
  parameters: {lr: 0.1, steps: 50}    # override the cell tagged "parameters"
  excludeTags: [interactive]          # cells with these tags are left out
# Its Python needs nbclient and ipykernel. If it lacks them, list them in a file:
# deps: requirements.txt
