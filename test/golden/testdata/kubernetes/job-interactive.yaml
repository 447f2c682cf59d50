# stint run --on claim -i --tensorboard=logs
id: demo
command: [python, train.py]
