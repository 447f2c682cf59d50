# From this folder: stint run -f job.yaml
name: quickstart
command: [python3, train.py, --lr, 0.05]
keep: [model.json]
