# stint run --on oci --instance-type VM.GPU.A10.2 --input oci://data@space/a/one:one --input oci://data@space/a/two:two
id: demo
command: [python, train.py]
