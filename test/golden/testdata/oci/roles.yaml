# stint run --on oci --timeout 1h
id: demo
command: [python, train.py]
framework: tensorflow
roles: {worker: {count: 2, resources: {gpus: 1}}, ps: {count: 1, resources: {cpus: 4}}}
oci: {subnet: ocid1.subnet.oc1..private, logGroup: ocid1.loggroup.oc1..jobs, log: ocid1.log.oc1..train}
