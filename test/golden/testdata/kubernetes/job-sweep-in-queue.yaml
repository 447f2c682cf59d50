# stint run --on claim --queue team-a --sweep lr=1e-3,1e-4
id: demo
command: [python, train.py, --lr, "{{lr}}"]
