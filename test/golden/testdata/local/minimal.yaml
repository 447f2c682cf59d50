# stint run --on local
id: demo
command: [python, train.py]
