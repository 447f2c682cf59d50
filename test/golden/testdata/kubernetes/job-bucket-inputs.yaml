# stint run --on bucket --input data --input s3://datasets/cifar:cifar --output-uri s3://models/resnet --secret HF_TOKEN
id: demo
command: [python, train.py]
