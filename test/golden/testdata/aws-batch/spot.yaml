# stint run --on aws --gpus 8 --gpu-type h100 --disk 500Gi --timeout 12h
id: demo
command: [python, train.py]
aws: {spot: true, spotWait: 6h, checkpoints: "s3://mine/checkpoints", modelOutput: "s3://mine/models"}
