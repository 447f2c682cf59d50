# stint run --on claim --framework tensorflow
id: demo
command: [python, train.py]
roles: {worker: {count: 2, resources: {gpus: 1}}, ps: {count: 1, resources: {cpus: 4}, image: "registry.example.org/ps:7"}}
kubernetes: {runAsUser: 0, mounts: [{path: /scratch, claim: scratch}]}
