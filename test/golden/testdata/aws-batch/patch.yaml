# stint run --on aws --gpus 1 --disk 500Gi --timeout 72h --retries 1
id: demo
command: [python, train.py]
aws:
  subnets: [subnet-1]
  securityGroups: [sg-1]
  channels: [{name: labels, source: "s3://datasets/labels"}]
  requestPatch:
    ResourceConfig: {KeepAlivePeriodInSeconds: 600}
    OutputDataConfig: {KmsKeyId: alias/models}
    Tags: [{Key: team, Value: vision}]
    InputDataConfig:
      - {ChannelName: labels, ContentType: text/csv}
      - ChannelName: images
        DataSource:
          FileSystemDataSource: {FileSystemId: fs-0123abcd, FileSystemType: EFS, FileSystemAccessMode: ro, DirectoryPath: /images}
