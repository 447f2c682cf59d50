# stint run --on claim --framework pytorch --nodes 2:4 --gpus 1 --retries 2 --queue team-a
id: demo
command: [python, train.py]
