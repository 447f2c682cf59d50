# stint run --on no-storage
id: demo
command: [python, train.py]
