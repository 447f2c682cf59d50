# stint run --on local --git https://example.org/repo.git@v1.2 --git-secret GIT_TOKEN
id: demo
command: [python, train.py]
