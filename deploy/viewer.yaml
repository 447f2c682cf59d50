# Optional. With it `queues`, `why` and `top nodes` also show quotas, node sizes and other teams' use of GPUs:
#
#   kubectl apply -f viewer.yaml
#   kubectl create clusterrolebinding stint-viewer-USER --clusterrole stint-viewer --user USER
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: stint-viewer
rules:
  - apiGroups: [""]
    resources: [nodes, pods]
    verbs: [list]
  - apiGroups: [kueue.x-k8s.io]
    resources: [clusterqueues, workloadpriorityclasses]
    verbs: [get, list]
