# stint run --on aws
id: demo
command: [python, train.py]
