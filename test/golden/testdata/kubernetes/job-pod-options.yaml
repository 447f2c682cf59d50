# stint run --on claim --gpus 2 --gpu-type mi300 --cpus 4 --memory 16Gi --disk 100Gi --instance-type big
id: demo
command: [python, train.py]
kubernetes:
  devices: {rdma/hca: 1}
  cpuLimit: 8
  memoryLimit: 20Gi
  sharedMemory: 2Gi
  mounts:
  - {path: /data, claim: datasets, subPath: cifar, readOnly: true}
  - {path: /cache, hostPath: /var/cache/models}
  - {path: /etc/train, configMap: train-config}
  - {path: /etc/keys, secret: train-keys}
  - {path: /etc/settings.ini, file: settings.ini}
  imagePullPolicy: Always
  imagePullSecrets: [registry]
  serviceAccount: trainer
  runAsUser: 1234
  labels: {team: vision}
  annotations: {owner: me}
  nodeSelector: {zone: a}
  tolerations: [{key: spot, effect: NoSchedule}]
  schedulerName: other-scheduler
  priorityClass: batch-low
  hostNetwork: true
  hostPID: true
  ttl: 1d
  podPatch: {spec: {runtimeClassName: nvidia, containers: [{name: main, env: [{name: PATCHED, value: "yes"}]}]}}
