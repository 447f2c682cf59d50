# stint run --on claim --framework tensorflow --role worker=2 --role ps=1
id: demo
command: [python, train.py]
retry: {disruptions: 0}
