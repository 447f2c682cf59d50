# stint run --on bucket --kind volcano --framework tensorflow
id: demo
command: [python, train.py]
roles: {worker: {count: 2, resources: {gpus: 1}}, ps: {count: 1, resources: {cpus: 4}}}
timeout: 2h
grace: 90s
retries: 3
startTimeout: 20m
kubernetes: {ttl: 1h, priorityClass: batch-low, volcano: {minAvailable: 2, plugins: {svc: [], env: []}}}
