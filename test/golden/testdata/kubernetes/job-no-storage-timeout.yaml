# stint run --on no-storage --output-uri s3://models/resnet
id: demo
command: [python, train.py]
timeout: 2h
grace: 90s
retries: 3
startTimeout: 20m
