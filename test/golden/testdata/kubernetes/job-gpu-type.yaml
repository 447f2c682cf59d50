# stint run --on claim --gpus 1 --gpu-type a100
id: demo
command: [python, train.py]
kubernetes: {hostIPC: true, workloadPriorityClass: urgent}
