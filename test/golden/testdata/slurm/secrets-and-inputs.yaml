# stint run --on slurm --input data --input remote:/datasets/cifar:cifar --output-uri s3://models/resnet
id: demo
command: [python, train.py]
name: "7b My_Exp.v2"
labels: {team: vision}
env: {MODE: offline, QUOTED: "a \"b\" $c"}
envFiles: [project/vars.env]
secrets: [HF_TOKEN]
secretFiles: [project/secrets.env]
setup: [pip install -e .]
keep: ["out/**"]
notify: {webhookSecret: WEBHOOK}
