# stint run --on oci --framework pytorch --nodes 2 --sweep lr=1e-3,1e-4 --timeout 1h
id: demo
command: [python, train.py, --lr, "{{lr}}"]
