# stint run --on pyxis --image registry.example.org/train:7 --input remote:/datasets/cifar:cifar
id: demo
command: [python, train.py]
framework: pytorch
nodes: 2
resources: {gpus: 4, cpus: 8, memory: 32Gi}
