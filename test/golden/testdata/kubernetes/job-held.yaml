# stint run --on no-storage --hold -d --no-results
id: demo
command: [python, train.py]
