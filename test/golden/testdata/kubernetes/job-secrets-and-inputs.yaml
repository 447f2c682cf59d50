# stint run --on claim --input pvc://datasets/cifar:cifar --input remote:/datasets/coco:coco --output-uri pvc://models/resnet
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
