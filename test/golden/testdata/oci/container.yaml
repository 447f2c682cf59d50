# stint run --on oci --image iad.ocir.io/space/train:7 --gpus 8 --gpu-type h100 --disk 500Gi
id: demo
command: [python, train.py]
oci: {imageDigest: "sha256:0123", imageSignature: ocid1.containerimagesignature.oc1..signed}
