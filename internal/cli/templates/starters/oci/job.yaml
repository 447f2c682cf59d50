# A job for OCI Data Science that also runs on this machine
# Add the target once, then run `stint run -f job.yaml --on oracle`:
#   stint target add oracle --backend oci compartment=OCID project=OCID logGroup=OCID storage=oci://BUCKET@NAMESPACE/stint
name: oci
command: [train.py]
timeout: 1h
# Only OCI targets read this section.
oci:
  shape: VM.Standard.E4.Flex      # or a GPU shape such as VM.GPU.A10.1, with no ocpus and memoryGB
  ocpus: 1
  memoryGB: 16
  # conda: SLUG                   # a service pack, or oci://BUCKET@NAMESPACE/PATH for your own
  # subnet: OCID                  # without it the service manages the network
# targets:
#   oracle:
#     image: iad.ocir.io/TENANCY/NAME:TAG     # in place of a conda pack
#     inputs: ["oci://BUCKET@NAMESPACE/datasets/cifar:data"]
