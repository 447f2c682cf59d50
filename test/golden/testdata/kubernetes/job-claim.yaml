# stint run --on claim
id: demo
command: [python, train.py]
