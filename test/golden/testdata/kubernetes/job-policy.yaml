# stint run --on claim --queue team-a --priority 100
id: demo
command: [python, train.py]
timeout: 2h
grace: 90s
retries: 3
retry: {backoff: 10s, maxBackoff: 2m, disruptions: 5, rules: [{action: stop, exitCodes: [2]}]}
hangTimeout: 15m
