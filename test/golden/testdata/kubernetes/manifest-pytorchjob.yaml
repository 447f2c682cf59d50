# stint run --on claim --queue team-a
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata: {name: mine, namespace: research}
spec:
  runPolicy: {cleanPodPolicy: None}
  pytorchReplicaSpecs:
    Master:
      replicas: 1
      template:
        spec:
          containers: [{name: pytorch, image: "registry.example.org/train:7"}]
