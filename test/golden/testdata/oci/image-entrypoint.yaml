# stint run --on oci --image iad.ocir.io/space/train:7 --timeout 90m -e SEED=1
id: demo
command: [--epochs, "10"]
oci: {imageEntrypoint: true}
