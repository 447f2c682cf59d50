# stint run --on claim --kind tfjob
id: demo
command: [python, train.py]
framework: tensorflow
roles: {worker: {count: 2, resources: {gpus: 1}}, ps: {count: 1, resources: {cpus: 4}}, evaluator: 1}
