# stint run --on local --in-place -i
id: demo
command: [python, train.py]
