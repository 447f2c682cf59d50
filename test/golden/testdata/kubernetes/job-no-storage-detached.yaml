# stint run --on no-storage -d --no-results --nodes 2
id: demo
command: [python, train.py]
kubernetes: {ttl: 10m}
