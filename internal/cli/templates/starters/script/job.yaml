# A Python script
name: script
# A .py file runs with the job's Python, whether or not it is executable.
command: [train.py, --lr, 0.1, --steps, 50]
# deps: requirements.txt
# resources: {gpus: 1, memory: 16Gi}
