# A SageMaker training job that waits in an AWS Batch queue
#
#   stint target add aws --backend aws-batch region=us-east-1 queue=QUEUE \
#     role=arn:aws:iam::ACCOUNT:role/ROLE storage=s3://BUCKET/stint
#   stint doctor --on aws
#   stint run --on aws -f job.yaml
#
# With --on local, the same file runs here.
name: sagemaker
command: [python3, train.py, --lr, 0.2]
timeout: 1h
targets:
  aws:
    # An image in the ECR of the target's region. It needs sh, and nothing from stint.
    image: 763104351884.dkr.ecr.us-east-1.amazonaws.com/pytorch-training:2.5.1-cpu-py311-ubuntu22.04-sagemaker
    resources: {instanceType: ml.m5.xlarge}    # or {gpus: 1}, with a GPU image
    # share: research                          # a fair-share queue needs one
    # aws:
    #   spot: true
    #   channels: [{name: train, source: "s3://BUCKET/data/train/"}]    # in $SM_CHANNEL_TRAIN
