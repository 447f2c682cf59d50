# stint run --on claim
id: demo
command: [python, train.py]
timeout: 2h
untilDone: true
