# stint run --on oci --instance-type VM.Standard.A1.Flex --cpus 4 --memory 24Gi --conda oci://packs@space/conda/train
id: demo
command: [python, train.py]
