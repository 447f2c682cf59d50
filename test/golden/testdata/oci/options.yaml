# stint run --on oci
id: demo
command: [python, train.py]
oci:
  subnet: ocid1.subnet.oc1..private
  logGroup: ocid1.loggroup.oc1..jobs
  conda: pytorch21_p39_gpu_v1
  shape: VM.Standard.E5.Flex
  ocpus: 6
  memoryGB: 48
  blockStorageGB: 200
  mounts:
  - {source: "oci://scratch@space/me", dest: scratch}
  - {source: "ocid1.mounttarget.oc1..files:ocid1.export.oc1..files", dest: /opc/files}
  outputUri: oci://models@space/resnet
  outputDir: out
  freeformTags: {team: vision}
  definedTags: {finance: {centre: "42"}}
