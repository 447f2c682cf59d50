# stint run --on local --image registry.example.org/train:7 --gpus 1
id: demo
command: [python, train.py]
