# stint run --on claim --kind hyperpod --framework pytorch --nodes 2 --gpus 2 --procs-per-node 2 --queue team-a --hold
id: demo
command: [python, train.py]
kubernetes: {hyperPod: {partition: mig-1g.10gb, spares: 1, preferredTopology: topology.k8s.aws/ultraserver-id}}
