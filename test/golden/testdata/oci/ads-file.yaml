# stint run --on oci --id demo
kind: job
spec:
  name: from-ads
  infrastructure:
    kind: infrastructure
    type: dataScienceJob
    spec: {shapeName: VM.Standard.E4.Flex, shapeConfigDetails: {ocpus: 2, memoryInGBs: 32}, blockStorageSize: 100}
  runtime:
    kind: runtime
    type: container
    spec: {image: "iad.ocir.io/space/train:7", entrypoint: [python], cmd: [train.py], env: [{name: MODE, value: offline}]}
