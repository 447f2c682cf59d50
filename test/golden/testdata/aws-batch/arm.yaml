# stint run --on aws --instance-type ml.p6e-gb200.36xlarge --priority 1 --label odd=a,b
id: demo
command: [python, train.py]
