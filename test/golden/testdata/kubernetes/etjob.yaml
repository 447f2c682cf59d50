# stint run --on claim --kind etjob
id: demo
command: [python, train.py]
framework: horovod
nodes: "2:4"
resources: {gpus: 1}
