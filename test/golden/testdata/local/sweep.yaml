# stint run --on local --max-parallel 2
id: demo
command: [python, train.py, --lr, "{{lr}}"]
secrets: [HF_TOKEN]
retries: 1
sweep:
  grid: {lr: [1e-3, 1e-4, 1e-5]}
