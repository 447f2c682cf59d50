# stint run --on bucket --kind mpijob --framework horovod --role launcher=1 --role worker=2 --gpus 1 --queue team-a
id: demo
command: [python, train.py]
timeout: 2h
grace: 90s
retries: 3
startTimeout: 20m
kubernetes: {ttl: 1h}
