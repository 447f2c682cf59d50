# stint run --on claim -n restricted
id: demo
command: [python, train.py]
