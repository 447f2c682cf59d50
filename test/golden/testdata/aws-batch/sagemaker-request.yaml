# stint run --on aws --id demo --retries 1 --timeout 3h --share vision
TrainingJobName: xgboost
RoleArn: arn:aws:iam::123456789012:role/train
AlgorithmSpecification: {TrainingImage: "123456789012.dkr.ecr.us-east-1.amazonaws.com/xgboost:1", TrainingInputMode: File}
OutputDataConfig: {S3OutputPath: "s3://mine/out"}
ResourceConfig: {InstanceType: ml.m5.xlarge, InstanceCount: 2, VolumeSizeInGB: 10}
StoppingCondition: {MaxRuntimeInSeconds: 3600}
Tags: [{Key: team, Value: vision}]
