# stint run --on slurm --queue gpu --priority 5 --share vision --hold
id: demo
command: [python, train.py]
timeout: 2h
grace: 90s
retries: 3
retry: {backoff: 10s, maxBackoff: 2m, disruptions: 5, rules: [{action: stop, exitCodes: [2]}]}
hangTimeout: 15m
