# stint run --on aws --instance-type ml.g5.12xlarge --priority 3
id: demo
command: [python, train.py]
aws:
  role: arn:aws:iam::123456789012:role/other
  quotaShare: team-a
  preemptionRetries: 4
  attempts: 3
  retryRules: [{action: retry, reason: "Received status from SageMaker: ClientError*"}, {action: stop, reason: "*"}]
  tags: {cost-centre: "42"}
  subnets: [subnet-1, subnet-2]
  securityGroups: [sg-1]
  channels: [{name: train, source: "s3://datasets/train", mode: FastFile, sharded: true}]
  hyperparameters: {epochs: "3"}
