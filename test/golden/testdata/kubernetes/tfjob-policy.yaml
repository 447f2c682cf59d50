# stint run --on bucket --kind tfjob --framework tensorflow --nodes 2 --queue team-a
id: demo
command: [python, train.py]
timeout: 2h
grace: 90s
retries: 3
startTimeout: 20m
kubernetes: {ttl: 1h}
