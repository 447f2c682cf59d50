# spark-operator without its webhook, which jobs that use pod templates do not need.
apiVersion: v1
kind: Namespace
metadata: {name: spark-operator}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: spark-operator}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cluster-admin}
subjects: [{kind: ServiceAccount, name: default, namespace: spark-operator}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: spark-operator, namespace: spark-operator}
spec:
  selector: {matchLabels: {app: spark-operator}}
  template:
    metadata: {labels: {app: spark-operator}}
    spec:
      volumes: [{name: program, hostPath: {path: PROGRAM}}]
      containers:
      - name: controller
        image: localhost/spark:1
        command: [/manager, controller, start, --enable-ui-service=false, --cache-sync-timeout=5m]
        resources: {requests: {cpu: 100m}}
        volumeMounts: [{name: program, mountPath: /manager}]
