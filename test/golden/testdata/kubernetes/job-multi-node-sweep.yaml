# stint run --on bucket --framework pytorch --nodes 2 --max-parallel 1 --retries 1
id: demo
command: [python, train.py, --seed, "{{seed}}"]
sweep: {trials: [{seed: 1}, {seed: 2}]}
