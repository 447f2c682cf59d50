# The targets of all cases. The contexts are those of cluster_test.go, and nothing listens at port 1.
x-image: &image {image: "registry.example.org/train:7"}
targets:
  local: {slots: 8, cpus: 64, memory: 256Gi, gpus: 8, queues: {short: {slots: 2}}, shares: {vision: {weight: 2}}}

  no-storage: {backend: kubernetes, context: plain, defaults: *image}
  claim:
    backend: kubernetes
    context: operators
    storage: pvc://scratch/stint
    defaults: *image
    gpuTypes:
      a100:
        queue: a100-queue
        nodeSelector: {nvidia.com/gpu.product: A100}
        tolerations: [{key: reserved, value: a100, effect: NoSchedule}]
      mi300: {resource: amd.com/gpu}
  bucket:
    backend: kubernetes
    context: operators
    storage: s3://bucket/stint
    s3: {endpoint: "http://127.0.0.1:1", podEndpoint: "http://minio.storage:9000", region: eu-west-1, secret: s3-keys}
    defaults: *image
  operators-no-storage: {backend: kubernetes, context: operators, defaults: *image}
  mpi-v1: {backend: kubernetes, context: mpi-v1, storage: pvc://scratch/stint, defaults: *image}

  slurm: {storage: /scratch/me/stint}
  pyxis: {backend: slurm, storage: /scratch/me/stint, queue: gpu, container: pyxis}
  apptainer: {backend: slurm, storage: /scratch/me/stint, container: apptainer}

  aws:
    backend: aws-batch
    region: us-east-1
    endpoint: http://127.0.0.1:1
    queue: training
    role: arn:aws:iam::123456789012:role/train
    storage: s3://bucket/stint
    defaults: {image: "123456789012.dkr.ecr.us-east-1.amazonaws.com/train:7"}

  oci:
    region: us-ashburn-1
    endpoint: http://127.0.0.1:1
    compartment: ocid1.compartment.oc1..team
    project: ocid1.datascienceproject.oc1..vision
    storage: oci://bucket@space/stint
