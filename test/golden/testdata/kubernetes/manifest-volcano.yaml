# stint run --on claim --queue research
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata: {name: mine}
spec:
  tasks:
  - name: worker
    replicas: 2
    template:
      spec:
        containers: [{name: train, image: "registry.example.org/train:7"}]
