# stint run --on operators-no-storage --kind pytorchjob --framework pytorch --nodes 2:4 --gpus 1 --hold
id: demo
command: [python, train.py]
kubernetes: {ttl: 1h}
