# stint run --on bucket
id: demo
command: [python, train.py]
