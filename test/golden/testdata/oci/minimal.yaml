# stint run --on oci
id: demo
command: [python, train.py]
