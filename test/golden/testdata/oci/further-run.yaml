# stint run --on oci -e SEED=2 --timeout 90m
id: demo
command: [--epochs, "10", two words]
oci: {job: ocid1.datasciencejob.oc1..earlier}
