# From this folder, with PyTorch and scikit-learn installed: stint run -f job.yaml
# On two nodes: stint run -f job.yaml --framework pytorch --nodes 2
name: digits
command: [python3, train.py]
keep: [model.pt]
retries: 1
