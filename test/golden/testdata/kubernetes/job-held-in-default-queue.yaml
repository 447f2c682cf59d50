# stint run --on claim -n queued --hold
id: demo
command: [python, train.py]
